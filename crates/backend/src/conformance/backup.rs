//! What a backup reads and writes.

use super::*;

impl Case<'_> {
    pub(super) async fn cells_and_deletions_can_be_copied(&self, keyspace: Keyspace) {
        let (level, backend) = (Consistency::Quorum, self.backend);
        let copy = Case { keyspace, device: self.device.clone(), ..*self };
        let original = self.block(&[(-3, Int(1)), (-2, Int(1))], None);
        self.write(original.clone()).await;
        self.write(self.block(&[(-2, Int(0)), (DAY, Int(9))], Some(parse("1h")))).await;
        self.delete(TimeRange::at(self.at(-3))).await;

        let cells_of = async |case: &Case<'_>| {
            let (device, metrics, order) = (parse(&case.device), Metrics::default(), Order::OldestFirst);
            let query = RangeQuery { device, metrics, times: TimeRange::ALL, order, after: None, limit: 10 };
            backend.cells(&case.keyspace, level, query).await.expect("cells").readings
        };
        let cells = cells_of(self).await;
        copy.write(Block::encode(cells.iter().cloned().collect())).await;
        let mut after = None;
        while let deletions @ [.., (last, _)] =
            &backend.list_deletions(&self.keyspace, level, after.take()).await.expect("deletions")[..]
        {
            after = Some(last.clone());
            backend.restore_deletions(&copy.keyspace, level, deletions.to_vec()).await.expect("a restore");
        }
        let terms =
            |cells: &[Held]| Vec::from_iter(cells.iter().map(|held| (held.cell.stamp, held.cell.terms)));
        assert_eq!(terms(&cells_of(&copy).await), terms(&cells));
        copy.write(original).await;
        assert_eq!((copy.history().await, copy.latest().await), (vec![Int(0), Int(9)], vec![Int(0)]));
    }
}
