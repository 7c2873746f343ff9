# Every node reports every node and gateway, and a gateway may be scraped too. So the rules merge
# all accounts of one thing into one alert. They assume one cluster, in jobs whose names begin with "longhaul".
groups:
  - name: longhaul-nodes
    rules:
      - alert: LonghaulUnwatched
        expr: absent(longhaul_node_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node gives metrics, so the other alerts are blind. Check the nodes and the token.

      - alert: LonghaulScrapeFailing
        expr: up{job=~"longhaul.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped, so its own figures are unwatched."

      - alert: LonghaulNodeDown
        expr: max by (dc, node) (longhaul_node_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is down. Start it, or replace it."

      # A node that is cut off still sees itself as up.
      - alert: LonghaulNodeCutOff
        expr: min by (dc, node) (longhaul_node_up) < max by (dc, node) (longhaul_node_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some nodes cannot reach {{ $labels.node }}. Check the network between them."

      - alert: LonghaulNodeProblems
        expr: longhaul_node_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem, which `longhaul status` names."

      # Each start counts anew, after a gap in the series. So any change to other than zero is new damage.
      - alert: LonghaulNodeDamage
        expr: |
          longhaul_storage_damaged_readings > 0 and changes(longhaul_storage_damaged_readings[1d]) > 0
          or longhaul_storage_damaged_deletes > 0 and changes(longhaul_storage_damaged_deletes[1d]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost records to damage. Check its disk, and run `longhaul repair`."

      # The lag grows while any node is down, which has an alert of its own.
      - alert: LonghaulRepairBehind
        expr: longhaul_ring_repair_lag_seconds > 3600 unless on () longhaul_node_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not caught up with its peers for over an hour. Run `longhaul repair`."

  # Nodes keep a gateway's last figures after it falls silent.
  - name: longhaul-gateways
    rules:
      # Set `for` to a little over the site's usual outages.
      - alert: LonghaulGatewaySilent
        expr: max by (gateway) (longhaul_gateway_connected) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} has no uplink. Run `longhaul-gateway doctor` on it."

      - alert: LonghaulSpoolFull
        expr: max by (gateway) (longhaul_gateway_spool_full) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gateway }} withholds acks for lack of room."

      # A silent gateway's forecast stands still while its spool fills, so the report's age is taken off.
      - alert: LonghaulSpoolRunningOut
        expr: |
          min by (gateway) (
            longhaul_gateway_spool_left_seconds - longhaul_gateway_report_age_seconds
            or longhaul_gateway_spool_left_seconds
          ) < 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "With no uplink, the spool of {{ $labels.gateway }} lasts less than a day."

      # An old backlog that shrinks is the normal end of an outage.
      - alert: LonghaulBacklogStuck
        expr: |
          max by (gateway) (longhaul_gateway_spool_oldest_seconds) > 900
          and max by (gateway) (longhaul_gateway_connected) == 1
          and max by (gateway) (longhaul_gateway_readings{state="pending"})
            >= max by (gateway) (longhaul_gateway_readings{state="pending"} offset 10m)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} is connected, but its backlog does not shrink. Its readings are held, or the link is too slow."

      # These are gauges, which a retry lowers, so increase() would take that for a reset.
      - alert: LonghaulReadingsNotStored
        expr: |
          max by (gateway, state) (longhaul_gateway_readings{state=~"damaged|evicted|rejected"})
          > min by (gateway, state) (min_over_time(longhaul_gateway_readings{state=~"damaged|evicted|rejected"}[1d]))
        labels: {severity: critical}
        annotations:
          summary: "In the last day, readings that {{ $labels.gateway }} had acknowledged were {{ $labels.state }}."

      - alert: LonghaulGatewayProblems
        expr: max by (gateway) (longhaul_gateway_problems) > 0 and max by (gateway) (longhaul_gateway_connected) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} has a problem, which `longhaul status` names."

      # The last two need the gateway itself to be scraped. By default it renews 30 days ahead.
      - alert: LonghaulCertificateEnding
        expr: max by (gateway) (longhaul_gateway_certificate_end_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.gateway }} ends within two weeks. Check that its nodes have `ring.issuer`."

      - alert: LonghaulSourceDisconnected
        expr: max by (gateway) (longhaul_gateway_source_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gateway }} is not subscribed at its source broker."
