// Uses npm's etcd3 against the server whose URL is the argument.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { Etcd3, EtcdLeaseInvalidError, EtcdLockFailedError } = require("etcd3");

async function main() {
  const client = new Etcd3({ hosts: process.argv[2] });

  await client.put("node/a").value("1");
  await client.put("node/b").value("2");
  assert.deepEqual(await client.getAll().prefix("node/").strings(), { "node/a": "1", "node/b": "2" });

  const watcher = await client.watch().key("node/a").withPreviousKV().create();
  const changed = once(watcher, "put");
  const swap = await client.if("node/a", "Value", "==", "1").then(client.put("node/a").value("3")).commit();
  assert.ok(swap.succeeded);
  const [now, before] = await changed;
  assert.deepEqual([String(before.value), String(now.value)], ["1", "3"]);
  await watcher.cancel();

  const lease = client.lease(600);
  await lease.put("node/leased").value("v");
  assert.equal((await lease.keepaliveOnce()).TTL, "600");
  await lease.revoke();
  assert.equal(await client.get("node/leased").string(), null);
  await assert.rejects(client.put("node/c").lease("404").exec(), EtcdLeaseInvalidError);

  const lock = await client.lock("node/lock").acquire();
  await assert.rejects(client.lock("node/lock").acquire(), EtcdLockFailedError);
  await lock.release();

  await client.put("done").value("node");
  client.close();
}

main().then(
  () => process.exit(0),
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
