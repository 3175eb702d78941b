# The Fleet of docs/tutorial.md. Start `regatta up` in this folder, so that it finds game.js.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: duel
  annotations:
    regatta.dev/max-allocated-time: 1h # Reclaims a server whose players never finish.
spec:
  replicas: 3
  template:
    spec:
      counters:
        players:
          capacity: 2
      ports:
        - name: default
          containerPort: 7654
      template:
        spec:
          containers:
            - name: game
              image: local # No image: `command` runs as a process of this machine.
              command: [node, game.js]
              env:
                - name: MOVES
                  value: rock paper scissors
