// Package model is a streaming client for OpenAI-compatible endpoints, on Chat Completions and Responses.
//
// openai-go sends the requests and splits the streams into events. The events are put together here,
// because its accumulators are right only for OpenAI's own endpoint.
package model

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/openai/openai-go/v3/option"

	"devgate/internal/await"
	"devgate/internal/config"
)

const (
	maxAttempts = 5
	// maxIdleAttempts is lower, since each of these attempts takes a whole idle timeout.
	maxIdleAttempts = 2
	firstBackoff    = 500 * time.Millisecond
	maxRetryAfter   = time.Minute
	idleTimeout     = 5 * time.Minute
)

// Client talks to one model. It is safe for concurrent use.
type Client struct {
	cfg     config.Model
	api     api
	options []option.RequestOption
	// host is all of the URL that errors show: the rest may hold a credential.
	host    string
	secrets []string
	origin  string

	backoff, idle time.Duration
	attempts      int

	// plain is set once the endpoint has refused the API's optional field.
	plain atomic.Bool
	// onlyFunctions is set once it has refused a free-text tool, and taken the same as a function.
	onlyFunctions atomic.Bool
	refusedImages imageSet
}

// api is what differs between Chat Completions and Responses.
type api struct {
	path string
	// body gets a request whose history has been through sendable.
	body       func(req Request) object
	newDecoder func(*draft) decoder
	// optional is a field of the body that some endpoints refuse, and refusals are the words they do it with.
	optional string
	refusals []string
}

type object = map[string]any

// New returns a client for cfg. If cfg cannot be used, Complete says why.
func New(cfg config.Model) *Client {
	c := &Client{cfg: cfg, api: chatAPI, backoff: firstBackoff, idle: idleTimeout, attempts: maxAttempts}
	if cfg.API == "responses" {
		c.api = responsesAPI
	}
	base, err := url.Parse(cfg.BaseURL)
	if err != nil || base.Host == "" {
		if cfg.Problem == "" {
			c.cfg.Problem = "the model's base_url is not a URL; correct it in the gateway's config"
		}
		return c
	}
	c.host, c.secrets = base.Host, secrets(cfg.APIKey, base)
	c.options = requestOptions(base, cfg.APIKey)
	digest := sha256.Sum256([]byte(c.api.path + "\n" + strings.TrimRight(cfg.BaseURL, "/") + "\n" + cfg.Model))
	c.origin = hex.EncodeToString(digest[:12])
	return c
}

// Complete asks for the next message, and retries what may pass. Its errors are fit to show to users;
// when ctx ends it returns ctx.Err(). It does not change req.
func (c *Client) Complete(ctx context.Context, req Request, obs Observer) (Reply, error) {
	if c.cfg.Problem != "" {
		return Reply{}, errors.New(c.cfg.Problem)
	}
	origin, stalls := c.origin, 0
	onlyFunctions, images := c.onlyFunctions.Load(), imageFilter{refused: &c.refusedImages}
	for attempt := 1; ; {
		plain := c.plain.Load()
		sent := Request{Instructions: req.Instructions, Messages: images.apply(req.Messages), Tools: req.Tools}
		if onlyFunctions {
			sent.Tools = asFunctions(req.Tools)
		}
		d := &draft{onText: obs.Text, tools: req.Tools}
		f := c.attempt(ctx, c.body(sent, origin, plain), d)
		switch {
		case f == nil:
			// Only now is it known that what was left out was the cause.
			c.onlyFunctions.CompareAndSwap(false, onlyFunctions)
			images.remember()
			return d.reply(c.origin, req.Messages), nil
		case ctx.Err() != nil:
			return Reply{}, ctx.Err()
		case !plain && f.refuses(c.api.refusals...):
			c.plain.Store(true)
			continue
		case origin != "" && f.refuses("invalid_encrypted_content"):
			// Reasoning is encrypted for one account, so a new key makes the stored items useless.
			origin = ""
			continue
		case c.cfg.API == "responses" && hasFreeText(sent.Tools) && f.refusesFreeText():
			onlyFunctions = true
			continue
		case f.mayRefuseImages() && images.withhold(sent.Messages):
			if obs.Retry != nil {
				cause, _ := c.describe(f)
				obs.Retry(attempt, 0, errors.New(cause+", so images are left out"))
			}
			continue
		case f.kind == stalled:
			stalls++
		}
		if !f.mayPass() || attempt == c.attempts || stalls == maxIdleAttempts || f.retryAfter > maxRetryAfter {
			return Reply{}, c.explain(f, attempt)
		}
		wait := c.backoff << (attempt - 1)
		wait = max(wait-rand.N(wait/4), f.retryAfter)
		if obs.Retry != nil {
			cause, _ := c.describe(f)
			obs.Retry(attempt, wait, errors.New(cause))
		}
		if await.Sleep(ctx, wait) != nil {
			return Reply{}, ctx.Err()
		}
		attempt++
	}
}

func (c *Client) body(req Request, origin string, plain bool) object {
	req.Messages = sendable(req.Messages, origin)
	body := c.api.body(req)
	body["model"], body["stream"] = c.cfg.Model, true
	if strings.EqualFold(strings.TrimSuffix(c.host, ":443"), "api.openai.com") {
		// Other Chat Completions endpoints store nothing by this name, and some refuse the field.
		body["store"] = false
	}
	if c.cfg.Temperature != nil {
		body["temperature"] = *c.cfg.Temperature
	}
	if effort := c.cfg.ReasoningEffort; effort != "" && c.cfg.API == "responses" {
		body["reasoning"] = object{"effort": effort}
	} else if effort != "" {
		body["reasoning_effort"] = effort
	}
	for name, value := range c.cfg.ExtraBody.Fields() {
		body[name] = value
	}
	if plain {
		delete(body, c.api.optional)
	}
	return body
}

func requestOptions(base *url.URL, key string) []option.RequestOption {
	options := []option.RequestOption{
		option.WithBaseURL(base.String()),
		option.WithHTTPClient(&http.Client{CheckRedirect: checkRedirect}),
		option.WithMaxRetries(0),
		option.WithHeader("Accept", "text/event-stream, application/json"),
	}
	if key != "" {
		options = append(options, option.WithAPIKey(key))
	}
	// The library drops a base URL's query, such as Azure's api-version.
	for name, values := range base.Query() {
		for _, value := range values {
			options = append(options, option.WithQueryAdd(name, value))
		}
	}
	return options
}

// checkRedirect keeps the key and the conversation at the configured scheme, host and port.
func checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	if next.Method != http.MethodPost || next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(via) > 5 {
		return http.ErrUseLastResponse
	}
	return nil
}

// Probe makes one short request that offers a tool, as a run's would, and waits for no retry.
func (c *Client) Probe(ctx context.Context) error {
	once := New(c.cfg)
	once.attempts = 1
	_, err := once.Complete(ctx, Request{
		Instructions: "This is a test of the connection. Use no tool.",
		Messages:     []Message{{Role: RoleUser, Text: "Reply with the word OK."}},
		Tools:        []Tool{{Name: "wait", Description: "Does nothing.", Parameters: json.RawMessage(`{"type":"object","properties":{}}`)}},
	}, Observer{})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the model endpoint %s gave no whole answer in time; %s", c.host, tryAgain)
	}
	return err
}
