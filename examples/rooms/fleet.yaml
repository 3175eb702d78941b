# The Fleet of docs/rooms.md. Start `regatta up` in this folder, so that it finds game.js.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: chat
spec:
  replicas: 2
  template:
    metadata:
      annotations:
        regatta.dev/seats: players
        regatta.dev/seat-hold-seconds: "60"
        regatta.dev/seat-grace-seconds: "30"
    spec:
      lists:
        players:
          capacity: 4
      ports:
        - name: default
          protocol: TCP
          containerPort: 7654
      template:
        spec:
          containers:
            - name: game
              image: local # No image: `command` runs as a process of this machine.
              command: [node, game.js]
