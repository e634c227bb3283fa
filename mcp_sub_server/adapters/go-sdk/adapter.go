// An adapter for the official Go SDK.
package main

//lint:file-ignore SA1019 A legacy server leaves no choice.

import (
	"context"
	"errors"
	"iter"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

const library = "github.com/modelcontextprotocol/go-sdk"

type connection struct{ session *mcp.ClientSession }

func elicit(_ context.Context, request *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	if request.Params.Mode == "url" {
		return &mcp.ElicitResult{Action: "accept"}, nil
	}
	return &mcp.ElicitResult{Action: "accept", Content: defaults(request.Params.RequestedSchema)}, nil
}

func sample(context.Context, *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
	content := &mcp.TextContent{Text: "sampled"}
	return &mcp.CreateMessageResult{Role: "assistant", Model: "adapter", Content: content}, nil
}

// A browser remembers an error response from another issuer. The SDK cannot be given an error
// response, so it is no merit that it does not show one.
type browser struct{ sawForeignError atomic.Bool }

func (b *browser) fetchCode(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
	query, err := browse(ctx, args.URL)
	if err != nil {
		return nil, err
	}
	if issuer, err := url.Parse(query.Get("iss")); err == nil && issuer.Host != "" && query.Has("error") {
		if !strings.HasPrefix(args.URL, issuer.Scheme+"://"+issuer.Host+"/") {
			b.sawForeignError.Store(true)
		}
	}
	return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
}

func oauthHandler(cmd command, user *browser) (*auth.AuthorizationCodeHandler, error) {
	config := &auth.AuthorizationCodeHandlerConfig{
		AuthorizationCodeFetcher: user.fetchCode,
		RequestRefreshToken:      true,
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{
				ClientName:   "adapter",
				RedirectURIs: []string{redirectURI},
				GrantTypes:   []string{"authorization_code", "refresh_token"},
			},
		},
	}
	if cmd.ClientMetadataURL != "" {
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: cmd.ClientMetadataURL}
	}
	if cmd.ClientID != "" {
		config.PreregisteredClient = &oauthex.ClientCredentials{ClientID: cmd.ClientID, Issuer: cmd.Issuer}
		if cmd.ClientSecret != "" {
			config.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: cmd.ClientSecret}
		}
	}
	return auth.NewAuthorizationCodeHandler(config)
}

func connect(ctx context.Context, cmd command) (*connection, error) {
	var transport mcp.Transport
	var user browser
	switch cmd.Transport {
	case "streamable-http":
		handler, err := oauthHandler(cmd, &user)
		if err != nil {
			return nil, err
		}
		transport = &mcp.StreamableClientTransport{Endpoint: cmd.URL, OAuthHandler: handler}
	case "http+sse":
		transport = &mcp.SSEClientTransport{Endpoint: cmd.URL}
	case "stdio":
		transport = &mcp.CommandTransport{Command: exec.Command(cmd.Command)}
	default:
		return nil, errUnsupported
	}
	client := mcp.NewClient(&mcp.Implementation{Name: "adapter", Version: "1.0.0"}, &mcp.ClientOptions{
		ElicitationHandler:   elicit,
		CreateMessageHandler: sample,
		Capabilities: &mcp.ClientCapabilities{
			RootsV2: &mcp.RootCapabilities{},
			Elicitation: &mcp.ElicitationCapabilities{
				Form: &mcp.FormElicitationCapabilities{},
				URL:  &mcp.URLElicitationCapabilities{},
			},
		},
	})
	client.AddRoots(&mcp.Root{URI: "file:///project"})
	// A handler for list changes would make the SDK open a subscription that nobody asked for.
	client.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, request) // The SDK first drops what it has cached.
			if err == nil && strings.HasPrefix(method, "notifications/") {
				notify(cmd.Client, method, request.GetParams())
			}
			return result, err
		}
	})
	session, err := client.Connect(ctx, transport, nil)
	if user.sawForeignError.Load() {
		if err == nil { // The SDK has signed in again, with an older revision.
			session.Close()
		}
		return nil, lacks("an error from another issuer: the library leaves error responses to its user")
	}
	if err != nil {
		return nil, err
	}
	go func() {
		if err := session.Wait(); err != nil {
			warn(cmd.Client, err)
		}
		send(object{"client": cmd.Client, "event": "ended"}) // No subscription outlives its session.
	}()
	return &connection{session}, nil
}

func call[P, R any](ctx context.Context, function func(context.Context, *P) (R, error), members object) (any, error) {
	params := new(P)
	if err := convert(members, params); err != nil {
		return nil, err
	}
	return function(ctx, params)
}

func noResult[P any](function func(context.Context, *P) error) func(context.Context, *P) (object, error) {
	return func(ctx context.Context, params *P) (object, error) { return object{}, function(ctx, params) }
}

func collect[T any](key string, all iter.Seq2[T, error]) (any, error) {
	items := []T{}
	for item, err := range all {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return object{key: items}, nil
}

func (c *connection) request(ctx context.Context, method string, params object) (any, error) {
	session := c.session
	switch method {
	case "tools/list":
		return collect("tools", session.Tools(ctx, nil))
	case "tools/call":
		if params["task"] == nil {
			return call(ctx, session.CallTool, params)
		}
	case "resources/list":
		return collect("resources", session.Resources(ctx, nil))
	case "resources/templates/list":
		return collect("resourceTemplates", session.ResourceTemplates(ctx, nil))
	case "resources/read":
		return call(ctx, session.ReadResource, params)
	case "resources/subscribe":
		return call(ctx, noResult(session.Subscribe), params)
	case "resources/unsubscribe":
		return call(ctx, noResult(session.Unsubscribe), params)
	case "prompts/list":
		return collect("prompts", session.Prompts(ctx, nil))
	case "prompts/get":
		return call(ctx, session.GetPrompt, params)
	case "completion/complete":
		return call(ctx, session.Complete, params)
	case "logging/setLevel":
		return call(ctx, noResult(session.SetLoggingLevel), params)
	case "ping":
		return call(ctx, noResult(session.Ping), params)
	}
	return nil, errUnsupported
}

func (c *connection) subscribe(ctx context.Context, uris, lists []string) error {
	// The SDK listens for list changes only if it is told to before it connects.
	if len(uris) == 0 && len(lists) > 0 && c.session.InitializeResult().ProtocolVersion >= "2026-07-28" {
		return errUnsupported
	}
	for _, uri := range uris {
		if err := c.session.Subscribe(ctx, &mcp.SubscribeParams{URI: uri}); err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) close() error { return c.session.Close() }

// details gives the `code` and `session_gone` of an error reply or a warning.
func details(err error) object {
	members := object{}
	if wire := new(jsonrpc.Error); errors.As(err, &wire) {
		members["code"] = wire.Code
	}
	if errors.Is(err, mcp.ErrSessionMissing) {
		members["session_gone"] = true
	}
	return members
}
