"""Times allocations and bare writes as a plain client sends them: one after another, on one connection.

Standard input is JSON: a kubeconfig's `cluster` and `user`, a `fleet`, and the names of its Ready `servers`.
Standard output is JSON too: the seconds that each request took.
"""

import base64
import http.client
import json
import ssl
import sys
import tempfile
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

SERVERS = "/apis/agones.dev/v1/namespaces/default/gameservers"
ALLOCATIONS = "/apis/allocation.agones.dev/v1/namespaces/default/gameserverallocations"
# What one phase leaves to do must not be charged to the next.
SETTLE_SECONDS = 2


class Client:
    def __init__(self, cluster: Mapping[str, str], user: Mapping[str, str]) -> None:
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        if "client-key-data" in user:
            # `ssl` takes a client's certificate only from a file.
            with tempfile.NamedTemporaryFile(buffering=0) as pair:
                pair.write(b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
                tls.load_cert_chain(pair.name)
        self.headers = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
        self.connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=tls, timeout=60)
        self.connection.connect()

    def send(self, method: str, path: str, content_type: str, body: object) -> tuple[float, Any]:
        """Returns the time until the whole answer was read, and that answer."""
        encoded = json.dumps(body).encode()
        began = time.perf_counter()
        self.connection.request(method, path, encoded, {**self.headers, "Content-Type": content_type})
        response = self.connection.getresponse()
        answer = response.read()
        elapsed = time.perf_counter() - began
        if response.status >= http.HTTPStatus.MULTIPLE_CHOICES:
            sys.exit(f"{method} {path} got {response.status}: {answer.decode()}")
        return elapsed, json.loads(answer)

    def time_write(self, server: str) -> float:
        patch = {"metadata": {"annotations": {"bench": "python"}}}
        return self.send("PATCH", f"{SERVERS}/{server}", "application/merge-patch+json", patch)[0]

    def time_allocation(self, fleet: str) -> float:
        spec = {"selectors": [{"matchLabels": {"agones.dev/fleet": fleet}}]}
        allocation = {"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": spec}
        elapsed, answer = self.send("POST", ALLOCATIONS, "application/json", allocation)
        if answer["status"]["state"] != "Allocated":
            sys.exit(f"an allocation got {answer['status']['state']}")
        return elapsed


def main() -> None:
    task = json.load(sys.stdin)
    client = Client(task["cluster"], task["user"])
    time.sleep(SETTLE_SECONDS)
    writes = [client.time_write(server) for server in task["servers"]]
    time.sleep(SETTLE_SECONDS)
    allocations = [client.time_allocation(task["fleet"]) for _ in task["servers"]]
    json.dump({"bare_write": writes, "allocation": allocations}, sys.stdout)


if __name__ == "__main__":
    main()
