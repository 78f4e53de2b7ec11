groups:
  - name: shieldwall
    rules:
      - alert: ShieldwallCoordinatorDown
        expr: up{job="shieldwall"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The coordinator does not answer."}
      - alert: ShieldwallDiskNearlyFull
        expr: shieldwall_disk_free_bytes < 1e9
        labels: {severity: warning}
        annotations: {summary: "The coordinator has under 1 GB of disk left. `server prune` makes room."}
      - alert: ShieldwallJobFailed
        expr: shieldwall_job_failed == 1
        labels: {severity: critical}
        annotations: {summary: "Job {{ $labels.job_id }} has failed."}
      - alert: ShieldwallModelCollapsed
        expr: shieldwall_job_collapsed == 1
        labels: {severity: critical}
        annotations: {summary: "The model of job {{ $labels.job_id }} has collapsed. It may be poisoned."}
      - alert: ShieldwallJobWaiting
        expr: shieldwall_job_status{status="waiting"} == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.job_id }} cannot open a round. Its page says why."}
      - alert: ShieldwallRoundsAbandoned
        expr: increase(shieldwall_rounds_total{outcome="abandoned"}[1h]) >= 3
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.job_id }} keeps abandoning rounds."}
      - alert: ShieldwallClientCopied
        expr: shieldwall_client_copied == 1
        labels: {severity: warning}
        annotations: {summary: "A second daemon has a copy of the folder of {{ $labels.client }}."}
      - alert: ShieldwallClientAway
        expr: shieldwall_client_connected == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.client }} has been away for an hour."}
      - alert: ShieldwallClientQuarantined
        expr: shieldwall_client_quarantined == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.client }} is in quarantine."}
      - alert: ShieldwallGpuUnusable
        expr: shieldwall_client_gpu_unusable == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.client }} trains on its CPU, as it cannot use its GPU. Its log says why."}
      - alert: ShieldwallClientHot
        expr: shieldwall_client_temperature_celsius > 85
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.client }} is running hot."}
      - alert: ShieldwallBudgetNearlySpent
        expr: shieldwall_client_epsilon_spent / shieldwall_client_epsilon_cap > 0.9
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.client }} has spent over 90% of its privacy budget."}
      - alert: ShieldwallCertificateExpiring
        expr: shieldwall_client_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.client }} expires within 30 days."}
