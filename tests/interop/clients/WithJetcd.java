import static java.nio.charset.StandardCharsets.UTF_8;

import io.etcd.jetcd.ByteSequence;
import io.etcd.jetcd.Client;
import io.etcd.jetcd.KV;
import io.etcd.jetcd.Watch;
import io.etcd.jetcd.common.exception.CompactedException;
import io.etcd.jetcd.op.Cmp;
import io.etcd.jetcd.op.CmpTarget;
import io.etcd.jetcd.op.Op;
import io.etcd.jetcd.options.GetOption;
import io.etcd.jetcd.options.LeaseOption;
import io.etcd.jetcd.options.PutOption;
import io.etcd.jetcd.options.WatchOption;
import io.etcd.jetcd.watch.WatchEvent;
import java.io.ByteArrayOutputStream;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Uses jetcd against the server whose URL is the argument. */
public class WithJetcd {
  static ByteSequence bytes(String text) {
    return ByteSequence.from(text, UTF_8);
  }

  static <T> T await(CompletableFuture<T> future) throws Exception {
    return future.get(60, TimeUnit.SECONDS);
  }

  static void expect(Object want, Object got) {
    if (!want.equals(got)) throw new AssertionError("want " + want + ", got " + got);
  }

  static boolean replace(KV kv, ByteSequence key, String from, String to) throws Exception {
    var unchanged = new Cmp(key, Cmp.Op.EQUAL, CmpTarget.value(bytes(from)));
    return await(kv.txn().If(unchanged).Then(Op.put(key, bytes(to), PutOption.DEFAULT)).commit())
        .isSucceeded();
  }

  static CompletableFuture<WatchEvent> firstEvent(Client client, ByteSequence key, long revision) {
    var event = new CompletableFuture<WatchEvent>();
    var options = WatchOption.builder().withRevision(revision).withPrevKV(true).build();
    var listener = Watch.listener(r -> r.getEvents().forEach(event::complete), event::completeExceptionally);
    client.getWatchClient().watch(key, options, listener);
    return event;
  }

  static void keysAndWatches(Client client) throws Exception {
    var kv = client.getKVClient();
    var key = bytes("java/a");
    await(kv.put(key, bytes("1")));
    long revision = await(kv.put(bytes("java/b"), bytes("2"))).getHeader().getRevision();
    var descending =
        GetOption.builder().isPrefix(true).withSortOrder(GetOption.SortOrder.DESCEND).build();
    var found = await(kv.get(bytes("java/"), descending)).getKvs();
    expect(List.of(bytes("2"), bytes("1")), found.stream().map(each -> each.getValue()).toList());

    var event = firstEvent(client, key, revision);
    expect(false, replace(kv, key, "0", "3"));
    expect(true, replace(kv, key, "1", "3"));
    expect(bytes("1"), await(event).getPrevKV().getValue());
    expect(bytes("3"), await(event).getKeyValue().getValue());

    await(kv.compact(revision));
    expect(true, await(firstEvent(client, key, 1).handle((e, error) -> error instanceof CompactedException)));
  }

  static void leasesAndLocks(Client client) throws Exception {
    var leases = client.getLeaseClient();
    var key = bytes("java/leased");
    long lease = await(leases.grant(600)).getID();
    await(client.getKVClient().put(key, bytes("v"), PutOption.builder().withLeaseId(lease).build()));
    expect(600L, await(leases.keepAliveOnce(lease)).getTTL());
    var withKeys = LeaseOption.builder().withAttachedKeys().build();
    expect(List.of(key), await(leases.timeToLive(lease, withKeys)).getKeys());

    var held = await(client.getLockClient().lock(bytes("lock"), lease)).getKey();
    expect(1L, await(client.getKVClient().get(held)).getCount());
    await(client.getLockClient().unlock(held));
    await(client.getElectionClient().campaign(bytes("election"), lease, bytes("me")));
    expect(bytes("me"), await(client.getElectionClient().leader(bytes("election"))).getKv().getValue());

    await(leases.revoke(lease));
    expect(0L, await(client.getKVClient().get(key)).getCount());
  }

  static void administration(Client client, String url) throws Exception {
    var members = await(client.getClusterClient().listMember()).getMembers();
    long leader = await(client.getMaintenanceClient().statusMember(url)).getLeader();
    expect(List.of(leader), members.stream().map(member -> member.getId()).toList());
    var snapshot = new ByteArrayOutputStream();
    await(client.getMaintenanceClient().snapshot(snapshot));
    expect(32, snapshot.size() % 512); // Whole pages, and a SHA-256.

    var auth = client.getAuthClient();
    var root = bytes("root");
    await(auth.userAdd(root, bytes("secret")));
    await(auth.roleAdd(root));
    await(auth.userGrantRole(root, root));
    await(auth.authEnable());
    try (var loggedIn = Client.builder().endpoints(url).user(root).password(bytes("secret")).build()) {
      await(loggedIn.getKVClient().put(bytes("done"), bytes("java")));
      await(loggedIn.getAuthClient().authDisable());
    }
  }

  public static void main(String[] arguments) {
    // The client's threads would keep the process alive.
    try (var client = Client.builder().endpoints(arguments[0]).build()) {
      keysAndWatches(client);
      leasesAndLocks(client);
      administration(client, arguments[0]);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }
}
