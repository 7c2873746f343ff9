# For `promtool test rules`. Each test has a case that must fire, and one like it that must not.
rule_files: [alerts.yaml]

tests:
  - name: losing every node's metrics is noticed
    interval: 1m
    input_series:
      - {series: 'longhaul_node_up{instance="a", dc="eu", node="eu-1"}', values: 1x10 stale}
      - {series: 'up{job="longhaul", instance="a"}', values: 1x10 0x20}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: LonghaulUnwatched, eval_time: 15m}
      - alertname: LonghaulUnwatched
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node gives metrics, so the other alerts are blind. Check the nodes and the token.
      - {alertname: LonghaulScrapeFailing, eval_time: 20m}
      - alertname: LonghaulScrapeFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {instance: a, job: longhaul, severity: warning}
            exp_annotations:
              summary: a cannot be scraped, so its own figures are unwatched.

  - name: a dead node gives one alert, and one that is cut off another
    interval: 1m
    input_series:
      - {series: 'longhaul_node_up{instance="a", dc="eu", node="eu-1"}', values: 1x10}
      - {series: 'longhaul_node_up{instance="b", dc="eu", node="eu-1"}', values: 0x10}
      - {series: 'longhaul_node_up{instance="a", dc="eu", node="eu-2"}', values: 1x10}
      - {series: 'longhaul_node_up{instance="b", dc="eu", node="eu-2"}', values: 1x10}
      - {series: 'longhaul_node_up{instance="a", dc="eu", node="eu-3"}', values: 0x10}
      - {series: 'longhaul_node_up{instance="b", dc="eu", node="eu-3"}', values: 0x10}
    alert_rule_test:
      - {alertname: LonghaulNodeDown, eval_time: 4m}
      - alertname: LonghaulNodeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {dc: eu, node: eu-3, severity: critical}
            exp_annotations:
              summary: eu-3 is down. Start it, or replace it.
      - alertname: LonghaulNodeCutOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {dc: eu, node: eu-1, severity: warning}
            exp_annotations:
              summary: Some nodes cannot reach eu-1. Check the network between them.

  - name: a node's problem must last
    interval: 1m
    input_series:
      - {series: 'longhaul_node_problems{instance="a"}', values: 1x15}
      - {series: 'longhaul_node_problems{instance="b"}', values: 0x8 1x6}
    alert_rule_test:
      - alertname: LonghaulNodeProblems
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a has a problem, which `longhaul status` names.

  - name: new damage shows across a restart, and old damage does not
    interval: 1m
    input_series:
      - {series: 'longhaul_storage_damaged_readings{instance="a"}', values: 9x5 _x30 7x5}
      - {series: 'longhaul_storage_damaged_deletes{instance="b"}', values: 0x5 _x30 1x5}
      - {series: 'longhaul_storage_damaged_readings{instance="c"}', values: 7x45}
      - {series: 'longhaul_storage_damaged_readings{instance="d"}', values: 7x5 _x30 0x5}
    alert_rule_test:
      - {alertname: LonghaulNodeDamage, eval_time: 5m}
      - alertname: LonghaulNodeDamage
        eval_time: 38m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a has lost records to damage. Check its disk, and run `longhaul repair`.
          - exp_labels: {instance: b, severity: critical}
            exp_annotations:
              summary: b has lost records to damage. Check its disk, and run `longhaul repair`.

  - name: repair's lag counts only while all nodes are up
    interval: 1m
    input_series:
      - {series: 'longhaul_ring_repair_lag_seconds{instance="a"}', values: 4000+60x60}
      - {series: 'longhaul_ring_repair_lag_seconds{instance="b"}', values: 30x60}
      - {series: 'longhaul_node_up{instance="a", dc="eu", node="eu-2"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: LonghaulRepairBehind, eval_time: 30m}
      - alertname: LonghaulRepairBehind
        eval_time: 50m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a has not caught up with its peers for over an hour. Run `longhaul repair`.

  - name: a gateway is silent only if no node hears it
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_connected{instance="a", gateway="barn"}', values: 0x40}
      - {series: 'longhaul_gateway_connected{instance="b", gateway="barn"}', values: 0x40}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="mill"}', values: 0x40}
      - {series: 'longhaul_gateway_connected{instance="b", gateway="mill"}', values: 1x40}
    alert_rule_test:
      - {alertname: LonghaulGatewaySilent, eval_time: 29m}
      - alertname: LonghaulGatewaySilent
        eval_time: 31m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: warning}
            exp_annotations:
              summary: barn has no uplink. Run `longhaul-gateway doctor` on it.

  - name: a full spool gives one alert
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_spool_full{instance="a", gateway="barn"}', values: 1x10}
      - {series: 'longhaul_gateway_spool_full{instance="b", gateway="barn"}', values: 1x10}
      - {series: 'longhaul_gateway_spool_full{instance="a", gateway="mill"}', values: 0x10}
    alert_rule_test:
      - alertname: LonghaulSpoolFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: critical}
            exp_annotations:
              summary: barn withholds acks for lack of room.

  - name: a silent gateway's forecast runs down
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_spool_left_seconds{instance="a", gateway="barn"}', values: 88200x60}
      - {series: 'longhaul_gateway_report_age_seconds{instance="a", gateway="barn"}', values: 0+60x60}
      - {series: 'longhaul_gateway_spool_left_seconds{instance="mill", gateway="mill"}', values: 3600x60}
    alert_rule_test:
      - alertname: LonghaulSpoolRunningOut
        eval_time: 40m
        exp_alerts:
          - exp_labels: {gateway: mill, severity: warning}
            exp_annotations:
              summary: With no uplink, the spool of mill lasts less than a day.
      - alertname: LonghaulSpoolRunningOut
        eval_time: 50m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: warning}
            exp_annotations:
              summary: With no uplink, the spool of barn lasts less than a day.
          - exp_labels: {gateway: mill, severity: warning}
            exp_annotations:
              summary: With no uplink, the spool of mill lasts less than a day.

  - name: a backlog is stuck only if it is old, has a link, and does not shrink
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_connected{instance="a", gateway="barn"}', values: 1x40}
      - {series: 'longhaul_gateway_spool_oldest_seconds{instance="a", gateway="barn"}', values: 1000+60x40}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="barn", state="pending"}', values: 500x40}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="draining"}', values: 1x40}
      - {series: 'longhaul_gateway_spool_oldest_seconds{instance="a", gateway="draining"}', values: 9000x40}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="draining", state="pending"}', values: 500-10x40}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="silent"}', values: 0x40}
      - {series: 'longhaul_gateway_spool_oldest_seconds{instance="a", gateway="silent"}', values: 9000x40}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="silent", state="pending"}', values: 500x40}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="busy"}', values: 1x40}
      - {series: 'longhaul_gateway_spool_oldest_seconds{instance="a", gateway="busy"}', values: 1x40}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="busy", state="pending"}', values: 500x40}
    alert_rule_test:
      - alertname: LonghaulBacklogStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: warning}
            exp_annotations:
              summary: barn is connected, but its backlog does not shrink. Its readings are held, or the link is too slow.

  - name: a loss counts once and for a day, and a retry is none
    interval: 1h
    input_series:
      - {series: 'longhaul_gateway_readings{instance="a", gateway="barn", state="evicted"}', values: 0 40x30}
      - {series: 'longhaul_gateway_readings{instance="b", gateway="barn", state="evicted"}', values: 0 40x30}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="barn", state="rejected"}', values: 9 2x30}
      - {series: 'longhaul_gateway_readings{instance="a", gateway="barn", state="forwarded"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: LonghaulReadingsNotStored, eval_time: 0m}
      - alertname: LonghaulReadingsNotStored
        eval_time: 2h
        exp_alerts:
          - exp_labels: {gateway: barn, state: evicted, severity: critical}
            exp_annotations:
              summary: In the last day, readings that barn had acknowledged were evicted.
      - {alertname: LonghaulReadingsNotStored, eval_time: 25h}

  - name: a silent gateway's old problems are left out
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_problems{instance="a", gateway="barn"}', values: 1x20}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="barn"}', values: 1x20}
      - {series: 'longhaul_gateway_problems{instance="a", gateway="mill"}', values: 1x20}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="mill"}', values: 0x20}
      - {series: 'longhaul_gateway_problems{instance="a", gateway="shed"}', values: 0x20}
      - {series: 'longhaul_gateway_connected{instance="a", gateway="shed"}', values: 1x20}
    alert_rule_test:
      - alertname: LonghaulGatewayProblems
        eval_time: 16m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: warning}
            exp_annotations:
              summary: barn has a problem, which `longhaul status` names.

  - name: a certificate that renewal has passed by is named
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_certificate_end_timestamp_seconds{instance="a", gateway="barn"}', values: 864000x70}
      - {series: 'longhaul_gateway_certificate_end_timestamp_seconds{instance="a", gateway="mill"}', values: 2592000x70}
    alert_rule_test:
      - alertname: LonghaulCertificateEnding
        eval_time: 65m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: warning}
            exp_annotations:
              summary: The certificate of barn ends within two weeks. Check that its nodes have `ring.issuer`.

  - name: a lost source broker is named
    interval: 1m
    input_series:
      - {series: 'longhaul_gateway_source_connected{instance="a", gateway="barn"}', values: 0x10}
      - {series: 'longhaul_gateway_source_connected{instance="a", gateway="mill"}', values: 1x10}
    alert_rule_test:
      - alertname: LonghaulSourceDisconnected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {gateway: barn, severity: critical}
            exp_annotations:
              summary: barn is not subscribed at its source broker.
