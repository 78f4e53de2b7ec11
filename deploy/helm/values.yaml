# Built from coordinator.Dockerfile, in a registry of yours.
image: ""
# The HOST:PORT that sites dial. It is read on the first start only.
advertise: ""
# For `shieldwall server run`.
args: []
service:
  # It must pass TCP through. The coordinator ends TLS itself, as that is how it knows each site.
  type: LoadBalancer
  port: 7443
  annotations: {}
storage:
  # Every round's model is kept.
  size: 20Gi
  className: ""
# A claim with evaluation data, which appears at /data.
dataClaim: ""
resources:
  requests: {cpu: "1", memory: 2Gi}
