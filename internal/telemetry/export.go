package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const (
	sendWithin = 10 * time.Second
	// flushWithin bounds how long a collector that hangs can hold up a shutdown.
	flushWithin = 2 * time.Second
)

// Collector is an endpoint of OTLP over HTTP. It is otlptrace's Client, in place of the stock one, which links gRPC.
type Collector struct {
	URL     string
	Headers map[string]string
}

// Trace has spans sent to a collector in the background, until stop. Call it before the recorder is in use.
func (r *Recorder) Trace(ctx context.Context, to Collector, log *slog.Logger) (stop func(), err error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot send traces", "error", err) }))
	exporter, err := otlptrace.New(ctx, to)
	if err != nil {
		return nil, err
	}
	origin, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "devgate"), attribute.String("service.version", r.version),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w; write NAME=VALUE pairs with commas between them", err)
	}
	// Not the global provider: the engine's client would add a span for each of its requests.
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(origin))
	r.tracer = provider.Tracer("devgate")
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushWithin)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// Start implements otlptrace.Client.
func (Collector) Start(context.Context) error { return nil }

// Stop implements otlptrace.Client.
func (Collector) Stop(context.Context) error { return nil }

// UploadTraces implements otlptrace.Client. Its errors show no more of the URL than the host.
func (c Collector) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	// On the wire this is an ExportTraceServiceRequest, whose own package imports gRPC.
	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendWithin)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("the collector's endpoint is not a URL")
	}
	for name, value := range c.Headers {
		request.Header.Set(name, value)
	}
	request.Header.Set("Content-Type", "application/x-protobuf")
	// A redirect would take the headers elsewhere.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	const fix = "check that it takes OTLP over HTTP there, usually on port 4318 at /v1/traces"
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the collector %s (%w); %s", request.URL.Host, failure.Err, fix)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is used again
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("the collector %s answered %d; give its key in OTEL_EXPORTER_OTLP_HEADERS", request.URL.Host, status)
	case status/100 != 2:
		return fmt.Errorf("the collector %s answered %d; %s", request.URL.Host, status, fix)
	}
	return nil
}
