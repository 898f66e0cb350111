package interop

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

// jwtKeys are the two halves as golang-jwt takes them, and as files.
type jwtKeys struct {
	private, public         any
	privateFile, publicFile string
}

var sharedRSAKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// newJWTKeys writes private keys in each of the forms that OpenSSL does.
func newJWTKeys(t testing.TB, method string) jwtKeys {
	dir := t.TempDir()
	keys := jwtKeys{privateFile: filepath.Join(dir, "private"), publicFile: filepath.Join(dir, "public")}
	var signer crypto.Signer
	var private pem.Block
	switch method[:2] {
	case "HS":
		secret := []byte("a\x00" + rand.Text() + "\n")
		keys.private, keys.public = secret, secret
		require.NoError(t, os.WriteFile(keys.privateFile, secret, 0o600))
		require.NoError(t, os.WriteFile(keys.publicFile, secret, 0o600))
		return keys
	case "RS", "PS":
		key := must(sharedRSAKey())(t)
		signer, private = key, pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	case "ES":
		curve := map[string]elliptic.Curve{"ES256": elliptic.P256(), "ES384": elliptic.P384(), "ES512": elliptic.P521()}[method]
		key := must(ecdsa.GenerateKey(curve, rand.Reader))(t)
		signer, private = key, pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))(t)}
	default:
		_, key, err := ed25519.GenerateKey(rand.Reader)
		require.NoError(t, err)
		signer, private = key, pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)}
	}
	keys.private, keys.public = signer, signer.Public()
	public := pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(keys.public))(t)}
	require.NoError(t, os.WriteFile(keys.privateFile, pem.EncodeToMemory(&private), 0o600))
	require.NoError(t, os.WriteFile(keys.publicFile, pem.EncodeToMemory(&public), 0o600))
	return keys
}

func signJWT(t testing.TB, method string, key any, claims jwt.MapClaims) string {
	return must(jwt.NewWithClaims(jwt.GetSigningMethod(method), claims).SignedString(key))(t)
}

func TestAuthJWTOfEveryMethod(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--heartbeat-interval=20", "--election-timeout=100")
	revision := must(b.AuthStatus(ctx, &pb.AuthStatusRequest{}))(t).AuthRevision
	simple, flags := b.token(ctx, t, "alice"), m.Flags
	for _, method := range strings.Fields("HS256 HS384 HS512 RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA") {
		t.Log(method)
		keys := newJWTKeys(t, method)
		m.Stop()
		m.Flags = append(flags[:len(flags):len(flags)],
			fmt.Sprintf("--auth-token=jwt,sign-method=%s,pub-key=%s,priv-key=%s,ttl=1h", method, keys.publicFile, keys.privateFile))
		m.Start()
		b := bareOn(harness.Dial(t, m.ClientURL))

		issued, claims := b.token(ctx, t, "alice"), jwt.MapClaims{}
		must(jwt.ParseWithClaims(issued, claims, func(*jwt.Token) (any, error) { return keys.public, nil }, jwt.WithValidMethods([]string{method})))(t)
		require.Equal(t, "alice", claims["username"])
		require.EqualValues(t, revision, claims["revision"])
		require.WithinDuration(t, time.Now().Add(time.Hour), must(claims.GetExpirationTime())(t).Time, harness.Patience)
		b.requireAlive(withToken(ctx, issued), t)
		b.requireAlive(withToken(ctx, signJWT(t, method, keys.private, claims)), t)

		parts := strings.Split(issued, ".")
		claims["username"] = "root"
		asRoot := strings.Split(signJWT(t, method, keys.private, claims), ".")
		otherHMAC := map[bool]string{true: "HS384", false: "HS256"}[method == "HS256"]
		// Signed by the right key in the right way, but under another name.
		mislabelled := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1]
		signature := must(jwt.GetSigningMethod(method).Sign(mislabelled, keys.private))(t)
		for _, wrong := range []string{
			simple, "..", parts[0] + "." + parts[1], parts[0] + "." + parts[1] + ".", issued + ".", issued + "AA", issued + "~",
			parts[0] + "." + asRoot[1] + "." + parts[2],
			signJWT(t, "none", jwt.UnsafeAllowNoneSignatureType, claims),
			signJWT(t, otherHMAC, must(os.ReadFile(keys.publicFile))(t), claims),
			mislabelled + "." + base64.RawURLEncoding.EncodeToString(signature),
		} {
			b.requireDead(withToken(ctx, wrong), t)
		}
	}
}

func TestAuthJWTSignedElsewhere(t *testing.T) {
	ctx := begin(t)
	keys := newJWTKeys(t, "ES256")
	_, b := singleWithAuth(ctx, t, "--auth-token=jwt,sign-method=ES256,pub-key="+keys.publicFile)
	requireStatus(t, codes.Unknown, "auth: token signing attempted with verify-only key",
		errorOf(b.Authenticate(ctx, &pb.AuthenticateRequest{Name: "alice", Password: passwordOf("alice")})))
	revision, now := must(b.AuthStatus(ctx, &pb.AuthStatusRequest{}))(t).AuthRevision, time.Now().Unix()
	sign := func(changes jwt.MapClaims) string {
		claims := jwt.MapClaims{"username": "alice", "revision": revision, "iss": "elsewhere"}
		maps.Copy(claims, changes)
		return signJWT(t, "ES256", keys.private, claims)
	}
	alice := withToken(ctx, sign(nil))
	b.requireAlive(alice, t)
	for _, changes := range []jwt.MapClaims{
		{"exp": now - 1}, {"exp": "never"}, {"nbf": now + 3600}, {"username": 1}, {"username": nil}, {"revision": "1"},
	} {
		b.requireDead(withToken(ctx, sign(changes)), t)
	}
	b.requireDead(withToken(ctx, signJWT(t, "ES256", newJWTKeys(t, "ES256").private, jwt.MapClaims{"username": "alice", "revision": revision})), t)
	requireDenied(t, b.read(withToken(ctx, sign(jwt.MapClaims{"username": "unknown"})), "alice/k"))
	requireStatus(t, codes.InvalidArgument, nobodyText, b.write(withToken(ctx, sign(jwt.MapClaims{"revision": 0})), "alice/k"))
	requireStatus(t, codes.InvalidArgument, oldRevisionText, b.read(withToken(ctx, sign(jwt.MapClaims{"revision": 1e9})), "alice/k"))

	// Having been accepted does not keep a token from running out.
	brief := withToken(ctx, sign(jwt.MapClaims{"exp": time.Now().Unix() + 2}))
	for deadline := time.Now().Add(harness.Patience); b.read(brief, "alice/k") == nil; time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the token did not expire")
	}
	b.requireDead(brief, t)

	root := withToken(ctx, sign(jwt.MapClaims{"username": "root"}))
	must(b.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", Password: "new"}))(t)
	requireStatus(t, codes.InvalidArgument, oldRevisionText, b.read(alice, "alice/k"))
	requireStatus(t, codes.InvalidArgument, oldRevisionText, b.write(alice, "alice/k"))
	must(b.UserList(root, &pb.AuthUserListRequest{}))(t)
}

func TestAuthOfficialClientLogsInAgain(t *testing.T) {
	ctx := begin(t)
	for _, scheme := range []string{"simple", "jwt,sign-method=HS256,priv-key=" + newJWTKeys(t, "HS256").privateFile} {
		m, _ := singleWithAuth(ctx, t, "--auth-token="+scheme)
		alice := clientAs(t, m, "alice")
		lease := must(alice.Grant(ctx, longTTL))(t).ID
		events := alice.Watch(ctx, "alice/k", clientv3.WithCreatedNotify())
		receive(t, events)
		must(clientAs(t, m, "root").UserChangePassword(ctx, "alice", passwordOf("alice")))(t)
		put(t, alice, "alice/k", "v", clientv3.WithLease(lease))
		require.Len(t, receive(t, events).Events, 1)
		require.EqualValues(t, longTTL, must(alice.KeepAliveOnce(ctx, lease))(t).TTL)
	}
}

func TestAuthBadTokenOptionsStopTheStart(t *testing.T) {
	ctx := begin(t)
	p256, other, edwards := newJWTKeys(t, "ES256"), newJWTKeys(t, "ES256"), newJWTKeys(t, "EdDSA")
	binary := harness.ServerBinary()
	if subjectIsEtcd() { // It has no --check-config.
		binary = harness.FromRoot("build/bin/bulkhead")
	}
	check := func(option string) (string, error) {
		cmd := exec.CommandContext(ctx, binary, "--check-config", "--auth-token="+option)
		cmd.Dir, cmd.Env = t.TempDir(), harness.Environ()
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	es256 := "jwt,sign-method=ES256,"
	for option, complaint := range map[string]string{
		"token":                "simple or jwt",
		"jwt":                  "sign-method must be one of HS256",
		"jwt,sign-method=none": "sign-method must be one of",
		"jwt,sign-method":      "is not name=value",
		"jwt,ttl=1m,ttl=2m":    "given twice",
		"jwt,sign-method=HS256,pub-key=" + p256.publicFile: "needs a secret in priv-key",
		"jwt,sign-method=ES384,pub-key=" + p256.publicFile: "curve P-384",
		es256 + "ttl=5":                         "positive duration",
		es256 + "ttl=5m":                        "needs priv-key, pub-key or both",
		es256 + "priv-key=missing":              "No such file",
		es256 + "priv-key=" + p256.publicFile:   "no unencrypted private key",
		es256 + "pub-key=" + edwards.publicFile: "key of type EC",
		es256 + "priv-key=" + p256.privateFile + ",pub-key=" + other.publicFile: "not a pair",
	} {
		output, err := check(option)
		require.Error(t, err, option)
		require.Contains(t, output, "--auth-token")
		require.Contains(t, output, complaint)
	}
	certificate := harness.NewCA(t, harness.Cert{CN: "signer"})
	require.Contains(t, must(check(es256+"colour=red,pub-key="+certificate.CertFile+",priv-key="+certificate.KeyFile))(t), "does nothing")
}

func TestAuthJWTEndsWithItsPassword(t *testing.T) {
	ctx := begin(t)
	m, b := singleWithAuth(ctx, t, "--auth-token=jwt,sign-method=HS256,ttl=1h,priv-key="+newJWTKeys(t, "HS256").privateFile)
	root := b.login(ctx, t, "root")
	makeAdmin := func(name string) context.Context {
		must(b.UserAdd(root, &pb.AuthUserAddRequest{Name: name, Password: passwordOf(name)}))(t)
		must(b.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: name, Role: "root"}))(t)
		return b.login(ctx, t, name)
	}
	changed, remade := makeAdmin("changed"), makeAdmin("remade")
	lease := must(b.LeaseGrant(changed, &pb.LeaseGrantRequest{TTL: longTTL}))(t).ID
	must(b.UserChangePassword(changed, &pb.AuthUserChangePasswordRequest{Name: "changed", Password: "new"}))(t)
	must(b.UserDelete(root, &pb.AuthUserDeleteRequest{Name: "remade"}))(t)
	fresh := makeAdmin("remade")
	must(b.RoleAdd(root, &pb.AuthRoleAddRequest{Name: "unrelated"}))(t)

	check := func() {
		for _, old := range []context.Context{changed, remade} {
			for _, err := range []error{
				errorOf(b.UserAdd(old, &pb.AuthUserAddRequest{Name: "intruder", Password: "x"})),
				errorOf(b.UserGet(old, &pb.AuthUserGetRequest{Name: "root"})),
				errorOf(b.LeaseRevoke(old, &pb.LeaseRevokeRequest{ID: lease})),
				errorOf(b.LeaseTimeToLive(old, &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true})),
				errorOf(must(b.Snapshot(old, &pb.SnapshotRequest{}))(t).Recv()),
			} {
				requireStatus(t, codes.InvalidArgument, oldRevisionText, err)
			}
		}
		must(b.UserList(root, &pb.AuthUserListRequest{}))(t)
		must(b.UserList(fresh, &pb.AuthUserListRequest{}))(t)
	}
	check()
	m.Stop() // The next applier finds the changes in its store, and does not see them happen.
	m.Start()
	b = bareOn(harness.Dial(t, m.ClientURL))
	check()
}
