"""Uses Debian's python3-etcd3 against the server whose host:port is the argument."""

import sys

import etcd3


def expect(want, got):
    if want != got:
        raise AssertionError(f"want {want!r}, got {got!r}")


def main():
    host, port = sys.argv[1].split(":")
    client = etcd3.client(host=host, port=int(port), timeout=60)

    client.put("python/a", "1")
    client.put("python/b", "2")
    expect([b"2", b"1"], [value for value, _ in client.get_prefix("python/", sort_order="descend")])

    events, cancel = client.watch("python/a", prev_kv=True)
    expect(False, client.replace("python/a", "0", "3"))
    expect(True, client.replace("python/a", "1", "3"))
    event = next(events)
    expect((b"1", b"3"), (event.prev_value, event.value))
    cancel()

    lease = client.lease(600)
    client.put("python/leased", "v", lease=lease)
    expect([600], [renewal.TTL for renewal in lease.refresh()])
    expect([b"python/leased"], list(lease.keys))
    lease.revoke()
    expect((None, None), client.get("python/leased"))

    with client.lock("python") as lock:
        expect(True, lock.is_acquired())

    expect([member.name for member in client.members], [client.status().leader.name])
    client.put("done", "python")


if __name__ == "__main__":
    main()
