// An adapter for mcp-go.
//
// Over Streamable HTTP, the library opens the GET stream of the legacy revisions only with an
// option that also rules out the modern ones. The argument --continuous-listening sets it.
package main

//lint:file-ignore SA1019 A legacy server leaves no choice.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync/atomic"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
)

const library = "github.com/mark3labs/mcp-go"

var continuousListening = slices.Contains(os.Args, "--continuous-listening")

type connection struct {
	cmd    command // the connect command
	client atomic.Pointer[client.Client]
}

// answers answers the server's requests.
type answers struct{}

func (answers) Elicit(_ context.Context, request mcp.ElicitationRequest) (*mcp.ElicitationResult, error) {
	response := mcp.ElicitationResponse{Action: mcp.ElicitationResponseActionAccept}
	if request.Params.Mode != "url" {
		response.Content = defaults(request.Params.RequestedSchema)
	}
	result := &mcp.ElicitationResult{ElicitationResponse: response}
	// The library leaves it to the handler to name the task.
	if task := asObject(request.Params.Meta)[mcp.RelatedTaskMetaKey]; task != nil {
		result.Meta = mcp.NewMetaFromMap(object{mcp.RelatedTaskMetaKey: task})
	}
	return result, nil
}

func (answers) CreateMessage(context.Context, mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
	message := mcp.SamplingMessage{Role: mcp.RoleAssistant, Content: mcp.NewTextContent("sampled")}
	return &mcp.CreateMessageResult{SamplingMessage: message, Model: "adapter"}, nil
}

func (answers) ListRoots(context.Context, mcp.ListRootsRequest) (*mcp.ListRootsResult, error) {
	return &mcp.ListRootsResult{Roots: []mcp.Root{{URI: "file:///project"}}}, nil
}

// signIn takes the steps of the library's OAuth example.
func signIn(ctx context.Context, handler *transport.OAuthHandler) error {
	verifier, verifierErr := client.GenerateCodeVerifier()
	state, stateErr := client.GenerateState()
	if err := errors.Join(verifierErr, stateErr); err != nil {
		return err
	}
	if handler.GetClientID() == "" {
		if err := handler.RegisterClient(ctx, "adapter"); err != nil {
			return err
		}
	}
	address, err := handler.GetAuthorizationURL(ctx, state, client.GenerateCodeChallenge(verifier))
	if err != nil {
		return err
	}
	query, err := browse(ctx, address)
	if err != nil {
		return err
	}
	return handler.ProcessAuthorizationCallback(ctx, query, verifier)
}

// authorize answers an error that asks for a sign-in, and returns any other as it is.
// With OAuth on, the library sends nothing until it has a token, so a 401 is what turns it on.
func (c *connection) authorize(ctx context.Context, err error) error {
	if handler := client.GetOAuthHandler(err); handler != nil {
		return signIn(ctx, handler)
	}
	if !client.IsAuthorizationRequiredError(err) {
		return err
	}
	return c.open(ctx, err)
}

func newTransport(cmd command, useOAuth bool) (transport.Interface, error) {
	oauth := transport.OAuthConfig{
		ClientID:                cmd.ClientID,
		ClientSecret:            cmd.ClientSecret,
		CredentialsIssuer:       cmd.Issuer,
		TokenEndpointAuthMethod: cmd.AuthMethod,
		RedirectURI:             redirectURI,
		TokenStore:              transport.NewMemoryTokenStore(),
		PKCEEnabled:             true,
	}
	switch cmd.Transport {
	case "streamable-http":
		var options []transport.StreamableHTTPCOption
		if useOAuth {
			options = append(options, transport.WithHTTPOAuth(oauth))
		}
		if continuousListening {
			options = append(options, transport.WithContinuousListening())
		}
		return transport.NewStreamableHTTP(cmd.URL, options...)
	case "http+sse":
		if useOAuth {
			return transport.NewSSE(cmd.URL, transport.WithOAuth(oauth))
		}
		return transport.NewSSE(cmd.URL)
	case "stdio":
		return transport.NewStdio(cmd.Command, nil), nil
	}
	return nil, errUnsupported
}

// open makes the library's client, with OAuth if the last one got the 401 in unauthorized.
// If that fails, the last one stays in use.
func (c *connection) open(ctx context.Context, unauthorized error) error {
	wire, err := newTransport(c.cmd, unauthorized != nil)
	if err != nil {
		return err
	}
	opened := client.NewClient(wire,
		client.WithElicitationHandler(answers{}),
		client.WithSamplingHandler(answers{}),
		client.WithRootsHandler(answers{}),
	)
	opened.OnNotification(func(message mcp.JSONRPCNotification) { notify(c.cmd.Client, message.Method, message.Params) })
	opened.OnConnectionLost(c.warn)
	var request mcp.InitializeRequest
	request.Params.ClientInfo = mcp.Implementation{Name: "adapter", Version: "1.0.0"}
	request.Params.Capabilities.Elicitation = &mcp.ElicitationCapability{Form: &struct{}{}, URL: &struct{}{}}
	initialize := func() error {
		if err := opened.Start(context.WithoutCancel(ctx)); err != nil {
			return err
		}
		_, err := opened.Initialize(ctx, request)
		return err
	}
	err = initialize()
	if handler := client.GetOAuthHandler(err); handler != nil {
		// Given as a challenge, the URL is checked by the library. Given as a setting, it is trusted.
		challenge := fmt.Sprintf("Bearer resource_metadata=%q", client.GetResourceMetadataURL(unauthorized))
		handler.HandleUnauthorizedResponse(&http.Response{Header: http.Header{"Www-Authenticate": {challenge}}})
		if err = signIn(ctx, handler); err == nil {
			err = initialize()
		}
	}
	if err != nil {
		return errors.Join(err, opened.Close())
	}
	if refused := c.client.Swap(opened); refused != nil {
		_ = refused.Close()
	}
	return nil
}

func connect(ctx context.Context, cmd command) (*connection, error) {
	c := &connection{cmd: cmd}
	return c, c.authorize(ctx, c.open(ctx, nil))
}

// request makes a call. The library fails one that needs a sign-in, and has it made again.
func (c *connection) request(ctx context.Context, method string, params object) (any, error) {
	result, err := dispatch(ctx, c.client.Load(), method, params)
	if err == nil {
		return result, nil
	}
	if err := c.authorize(ctx, err); err != nil {
		return nil, err
	}
	return dispatch(ctx, c.client.Load(), method, params)
}

func call[Q, R any](ctx context.Context, function func(context.Context, Q) (R, error), params object) (any, error) {
	var request Q
	if err := convert(object{"params": params}, &request); err != nil {
		return nil, err
	}
	return function(ctx, request)
}

func noResult[Q any](function func(context.Context, Q) error) func(context.Context, Q) (object, error) {
	return func(ctx context.Context, request Q) (object, error) { return object{}, function(ctx, request) }
}

func dispatch(ctx context.Context, c *client.Client, method string, params object) (any, error) {
	switch method {
	case "tools/list":
		return call(ctx, c.ListTools, params) // The library follows the cursors of each list.
	case "tools/call":
		if params["task"] == nil { // No function of the client returns a new task.
			return call(ctx, c.CallTool, params)
		}
	case "resources/list":
		return call(ctx, c.ListResources, params)
	case "resources/templates/list":
		return call(ctx, c.ListResourceTemplates, params)
	case "resources/read":
		return call(ctx, c.ReadResource, params)
	case "resources/subscribe":
		return call(ctx, noResult(c.Subscribe), params)
	case "resources/unsubscribe":
		return call(ctx, noResult(c.Unsubscribe), params)
	case "prompts/list":
		return call(ctx, c.ListPrompts, params)
	case "prompts/get":
		return call(ctx, c.GetPrompt, params)
	case "completion/complete":
		return call(ctx, c.Complete, params)
	case "logging/setLevel":
		return call(ctx, noResult(c.SetLevel), params)
	case "ping":
		return nil, c.Ping(ctx)
	case "tasks/list":
		return call(ctx, c.ListTasks, params)
	case "tasks/get":
		return call(ctx, c.GetTask, params)
	case "tasks/result":
		return call(ctx, c.TaskResult, params)
	case "tasks/cancel":
		return call(ctx, c.CancelTask, params)
	}
	return nil, errUnsupported
}

func (c *connection) subscribe(ctx context.Context, uris, lists []string) error {
	if opened := c.client.Load(); mcp.IsModernProtocol(opened.ProtocolVersion()) {
		filter := mcp.SubscriptionFilter{
			ResourceSubscriptions: uris,
			ToolsListChanged:      slices.Contains(lists, "tools"),
			PromptsListChanged:    slices.Contains(lists, "prompts"),
			ResourcesListChanged:  slices.Contains(lists, "resources"),
		}
		go func() { // Listen returns only when the subscription has ended.
			if err := opened.Listen(ctx, filter); err != nil {
				c.warn(err)
			}
			send(object{"client": c.cmd.Client, "event": "ended"})
		}()
		return nil
	}
	if c.cmd.Transport == "streamable-http" && !continuousListening {
		return errUnsupported // No update could arrive.
	}
	for _, uri := range uris {
		if _, err := c.request(ctx, "resources/subscribe", object{"uri": uri}); err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) warn(err error) { warn(c.cmd.Client, err) }

func (c *connection) close() error { return c.client.Load().Close() }

// The library turns these codes into errors of its own, and drops any code that it does not know.
var codes = map[int]error{
	mcp.PARSE_ERROR:         mcp.ErrParseError,
	mcp.INVALID_REQUEST:     mcp.ErrInvalidRequest,
	mcp.METHOD_NOT_FOUND:    mcp.ErrMethodNotFound,
	mcp.INVALID_PARAMS:      mcp.ErrInvalidParams,
	mcp.INTERNAL_ERROR:      mcp.ErrInternalError,
	mcp.REQUEST_INTERRUPTED: mcp.ErrRequestInterrupted,
	mcp.RESOURCE_NOT_FOUND:  mcp.ErrResourceNotFound,
}

// details gives the `code` and `session_gone` of an error reply or a warning.
func details(err error) object {
	if errors.Is(err, transport.ErrSessionTerminated) {
		return object{"session_gone": true}
	}
	for code, known := range codes {
		if errors.Is(err, known) {
			return object{"code": code}
		}
	}
	return object{}
}
