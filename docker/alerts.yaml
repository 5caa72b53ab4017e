# Alerts for fedpress. A submitted job's series have the label job_name, and the main job's have none.

groups:
  - name: fedpress
    rules:
      - alert: FedpressNoLeader
        expr: absent(fedpress_leader == 1)
        for: 2m # Longer than a failover.
        labels: {severity: critical}
        annotations:
          summary: No server is running the jobs.

      - alert: FedpressJobFailed
        expr: fedpress_job_state{state="failed"} == 1 and on (instance) fedpress_leader == 1
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.job_name }} has failed. `fedpress jobs` says why.

      - alert: FedpressJobStalled
        expr: |
          changes(fedpress_round[30m]) == 0
            and fedpress_finished == 0
            and fedpress_paused == 0
            and on (instance) fedpress_leader == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.job_name "The main job" }} commits no round. `fedpress status` says what it waits for.'

      - alert: FedpressRoundsFailing
        expr: |
          increase(fedpress_rounds_total{outcome="failed"}[1h])
            > ignoring (outcome) increase(fedpress_rounds_total{outcome="ok"}[1h])
        labels: {severity: warning}
        annotations:
          summary: Most rounds of {{ or $labels.job_name "the main job" }} leave the model unchanged.

      - alert: FedpressDiskTrouble
        expr: increase(fedpress_refusals_total{reason="disk"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The state folder of {{ $labels.instance }} cannot be written.

      - alert: FedpressClientsRefused
        expr: rate(fedpress_refusals_total{reason=~"unauthenticated|forbidden|limit"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Many calls are refused as {{ $labels.reason }}. The dashboard says whose, and why.

      - alert: FedpressCertificateExpiring
        expr: fedpress_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.instance }} has less than 30 days left.

      - alert: FedpressReloadFailed
        expr: fedpress_reload_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The job file of {{ $labels.instance }} was refused, so a restart might fail too.
