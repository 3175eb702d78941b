# Seats one player. The Fleet's template needs `counters: {players: {capacity: N}}`.
apiVersion: allocation.agones.dev/v1
kind: GameServerAllocation
spec:
  selectors:
    - gameServerState: Allocated
      matchLabels:
        agones.dev/fleet: arena
      counters:
        players:
          minAvailable: 1
    - matchLabels:
        agones.dev/fleet: arena
  counters:
    players:
      action: Increment
      amount: 1
