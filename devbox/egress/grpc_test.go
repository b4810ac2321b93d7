package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"devgate/internal/config/netrule"
	"devgate/internal/link/wire"
)

// echoRPC answers each message with the caller's credential and that message, and fails at once for the method Fail.
func echoRPC(_ any, stream grpc.ServerStream) error {
	credential := strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), "")
	if method, _ := grpc.MethodFromServerStream(stream); method == "/test/Fail" {
		return status.Error(codes.NotFound, "not for "+credential)
	}
	for {
		var text wrapperspb.StringValue
		if stream.RecvMsg(&text) != nil {
			return nil
		}
		if err := stream.SendMsg(wrapperspb.String(credential + " " + text.Value)); err != nil {
			return err
		}
	}
}

func TestSecretsWorkOverGRPC(t *testing.T) {
	r := newRig(t, "*")
	must(t, r.config.Secrets.Set(t.Context(), "alice", "api", netrule.Use{Host: "example.com"}, "tok-123456"))
	// The host borrows the gateway's authority.
	certificate, err := r.config.Secrets.Certificate("example.com")
	must(t, err)
	r.outside.roots = x509.NewCertPool()
	r.outside.roots.AppendCertsFromPEM([]byte(r.Authority()))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(certificate)), grpc.UnknownServiceHandler(echoRPC))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	r.outside.dial = func(context.Context, string, string) (net.Conn, error) {
		return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listener.Addr().String())))
	}

	r.arrival.To = "example.com:443"
	proxy := r.listen(t)
	client, err := grpc.NewClient("passthrough:example.com:443", grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: r.outside.roots})),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			conn, err := net.Dial("tcp", proxy)
			if err == nil {
				_, err = io.ReadFull(conn, make([]byte, len(wire.Connected)))
			}
			return conn, err
		}))
	must(t, err)
	defer client.Close()

	stream, err := client.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/test/Echo")
	must(t, err)
	var reply wrapperspb.StringValue
	for _, text := range []string{"hello", "ends as the secret starts: tok-"} {
		must(t, stream.SendMsg(wrapperspb.String(text)))
		if must(t, stream.RecvMsg(&reply)); reply.Value != "Bearer ********** "+text {
			t.Errorf("the reply is %q", reply.Value)
		}
	}
	must(t, stream.CloseSend())
	if err := stream.RecvMsg(&reply); err != io.EOF { //nolint:errorlint // as gRPC says
		t.Errorf("the stream ends with %v", err)
	}
	for range 20 {
		failure := status.Convert(client.Invoke(t.Context(), "/test/Fail", &reply, &reply))
		if failure.Code() != codes.NotFound || failure.Message() != "not for Bearer **********" {
			t.Fatalf("the failure is %v", failure)
		}
	}
}
