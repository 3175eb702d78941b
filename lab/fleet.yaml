# The demo game, for the benchmark of `regatta up`. The health pings of 2,000 games would fill two cores.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: arena
spec:
  template:
    spec:
      health:
        disabled: true
      ports:
        - containerPort: 7654
      template:
        spec:
          containers:
            - name: game
              image: regatta-demo
