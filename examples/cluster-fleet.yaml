# Three warm servers of the demo game, in containers. The game is part of Regatta's own image.
# It runs on Kubernetes and under `regatta up`, once `image` names a registry that has it.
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
              image: localhost/regatta:0.1.0
              args: [demo-game]
