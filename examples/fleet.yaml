# Three warm servers of the demo game. For your own, set `image` and pass
# `regatta up --image IMAGE=COMMAND`, or give the container a `command`.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: arena
spec:
  replicas: 3
  template:
    spec:
      ports:
        - name: default
          containerPort: 7654
      template:
        spec:
          containers:
            - name: game
              image: regatta-demo
