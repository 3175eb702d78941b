# For `regatta up --config`. Each key is one of its flags, and paths start from this file's folder.
address: 127.0.0.1 # What players are told. On a real server, this is its public address.
port-range: 7000-8000
metrics-port: 9767
image: # These images are not pulled. Each stands for a program of this machine.
  my-game:1: /opt/my-game/1/server --port $(PORT)
