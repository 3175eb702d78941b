# Three warm servers of the demo game, for `regatta up`. For your own game, name its `image`.
# For a program of this machine, write `image: local`, and add a `command` beside it.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: arena
spec:
  replicas: 3
  template:
    spec:
      counters:
        players:
          capacity: 8
      ports:
        - name: default
          containerPort: 7654 # Matters only in a container. A process listens on $PORT.
      template:
        spec:
          containers:
            - name: game
              image: regatta-demo
