apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: arena
  annotations:
    regatta.dev/goal: 99%
spec:
  fleetName: arena
  policy:
    type: Buffer
    buffer:
      bufferSize: 2
      maxReplicas: 20
