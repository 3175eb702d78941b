# Prometheus rules. For the Prometheus Operator, this is the `spec` of a PrometheusRule.
groups:
  - name: regatta
    rules:
      - alert: RegattaHasNoLeader
        # Only the leader reports this series.
        expr: absent(agones_nodes_count)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Regatta leads, or none can be scraped. Matches play on, but Fleets do not refill.

      - alert: RegattaFleetDegraded
        expr: max by (namespace, fleet_name) (regatta_fleet_degraded) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The servers of {{ $labels.fleet_name }} fail to start, or its build has failed.
          description: Run `regatta doctor {{ $labels.fleet_name }} -n {{ $labels.namespace }}`.

      - alert: RegattaFleetFellBack
        expr: max by (namespace, fleet_name) (regatta_fleet_fallback) == 1
        labels: {severity: warning}
        annotations:
          summary: The new build of {{ $labels.fleet_name }} has failed, and an earlier one serves.
          description: Run `regatta doctor {{ $labels.fleet_name }} -n {{ $labels.namespace }}`.

      - alert: RegattaMatchesLost
        # It also catches a build that is not judged failed, since it is old or no worse than the one before.
        expr: |
          max by (namespace, fleet_name, revision) (increase(regatta_fleet_matches_lost_total[30m]))
          / max by (namespace, fleet_name, revision) (increase(regatta_fleet_matches_played_total[30m])) >= 0.1
          and max by (namespace, fleet_name, revision) (increase(regatta_fleet_matches_lost_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Revision {{ $labels.revision }} of {{ $labels.fleet_name }} loses {{ $value | humanizePercentage }} of its matches.
          description: Run `regatta doctor {{ $labels.fleet_name }} -n {{ $labels.namespace }}`.

      - alert: RegattaFleetExhausted
        expr: |
          sum by (namespace, name) (agones_fleets_replicas_count{type="ready"}) == 0
          and sum by (namespace, name) (agones_fleets_replicas_count{type="desired"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has no Ready server."
          description: Run `regatta doctor {{ $labels.name }} -n {{ $labels.namespace }}`.

      - alert: RegattaAllocationsFail
        expr: |
          sum(rate(agones_gameserver_allocations_duration_seconds_count{status!="Allocated"}[5m]))
          / sum(rate(agones_gameserver_allocations_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests get no server."

      - alert: RegattaRequestsWait
        expr: sum by (namespace) (regatta_waiting_requests) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests in {{ $labels.namespace }} keep waiting for servers. A larger buffer would spare them that.

      - alert: RegattaAutoscalerFails
        expr: max by (namespace, name) (agones_fleet_autoscalers_able_to_scale) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler {{ $labels.name }} cannot scale.
          description: Run `regatta doctor -n {{ $labels.namespace }}`.

      - alert: RegattaMatchesLeak
        expr: |
          sum by (namespace, fleet_name) (increase(regatta_leak_limit_endings_total[15m])) > 0
          or sum by (namespace, fleet_name) (regatta_leak_limit_endings_total unless regatta_leak_limit_endings_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: A leak limit ended servers of {{ $labels.fleet_name }}, whose games should have ended by themselves.
