// The half of a Go adapter that knows no library: commands in, replies and events out.
// Each command is a goroutine with its own context, which carries its timeout and its cancel.

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

const redirectURI = "http://127.0.0.1:8976/callback"

// errUnsupported means that the library lacks this operation, method or transport.
var errUnsupported = errors.New("unsupported")

// lacks names anything else that the library lacks.
type lacks string

func (what lacks) Error() string { return string(what) }

type object = map[string]any

type command struct {
	ID, Target                                  int64
	Client, Op, Transport, URL, Command, Method string
	Params                                      json.RawMessage
	Issuer                                      string
	URIs, Lists                                 []string
	Timeout                                     float64
	Progress                                    bool
	ClientID                                    string `json:"client_id"`
	ClientSecret                                string `json:"client_secret"`
	ClientMetadataURL                           string `json:"client_metadata_url"`
	AuthMethod                                  string `json:"token_endpoint_auth_method"`
}

// A request stays cancellable until its client is closed, so that a late `cancel` reaches the
// library too.
type canceller struct {
	client string
	cancel context.CancelFunc
}

var (
	output      sync.Mutex
	connections sync.Map // of *connection, by name
	cancellable sync.Map // of canceller, by command id
)

func send(line object) {
	text, err := json.Marshal(line)
	if err != nil {
		text, _ = json.Marshal(object{"id": line["id"], "error": err.Error()})
	}
	output.Lock()
	defer output.Unlock()
	fmt.Printf("%s\n", text)
}

// decode keeps each number as it is written, so that a large integer stays whole.
func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// asObject gives one of the library's values in the protocol's spelling.
func asObject(value any) object {
	var members object
	if text, err := json.Marshal(value); err != nil || decode(text, &members) != nil || members == nil {
		return object{}
	}
	return members
}

// notify reports a notification. These libraries leave progress tokens to their caller, and
// the adapter's token is the id of the command.
func notify(client, method string, params any) {
	members := asObject(params)
	if method != "notifications/progress" {
		send(object{"client": client, "event": "notification", "method": method, "params": members})
	} else if id := members["progressToken"]; id != nil {
		delete(members, "progressToken")
		send(object{"client": client, "event": "progress", "id": id, "params": members})
	}
}

func warn(client string, err error) {
	event := details(err)
	event["client"], event["event"], event["text"] = client, "warning", err.Error()
	send(event)
}

// defaults fills in a form with each field's default.
func defaults(schema any) object {
	content := object{}
	form, _ := schema.(object)
	fields, _ := form["properties"].(object)
	for name, field := range fields {
		members, _ := field.(object)
		if value, ok := members["default"]; ok {
			content[name] = value
		}
	}
	return content
}

// browse stands in for the browser, and returns the query that it is redirected with.
func browse(ctx context.Context, address string) (url.Values, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	location, err := response.Location()
	if err != nil {
		return nil, err
	}
	return location.Query(), nil
}

func perform(ctx context.Context, cmd command) (any, error) {
	switch cmd.Op {
	case "cancel":
		if target, ok := cancellable.Load(cmd.Target); ok {
			target.(canceller).cancel()
		}
		return nil, nil
	case "connect":
		opened, err := connect(ctx, cmd)
		if err == nil {
			connections.Store(cmd.Client, opened)
		}
		return nil, err
	}
	found, ok := connections.Load(cmd.Client)
	if !ok {
		return nil, fmt.Errorf("no client %q", cmd.Client)
	}
	client := found.(*connection)
	switch cmd.Op {
	case "request":
		params := object{}
		if cmd.Params != nil {
			if err := decode(cmd.Params, &params); err != nil {
				return nil, err
			}
		}
		if cmd.Progress {
			meta := asObject(params["_meta"])
			meta["progressToken"] = cmd.ID
			params["_meta"] = meta
		}
		if cmd.Timeout > 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, time.Duration(cmd.Timeout*float64(time.Second)))
			defer stop()
		}
		return client.request(ctx, cmd.Method, params)
	case "subscribe":
		return nil, client.subscribe(ctx, cmd.URIs, cmd.Lists)
	case "close":
		connections.Delete(cmd.Client)
		return nil, client.close()
	}
	return nil, errUnsupported
}

// convert fills one of the library's types from JSON members.
func convert(members object, into any) error {
	text, err := json.Marshal(members)
	if err != nil {
		return err
	}
	return decode(text, into)
}

func forget(cmd command) {
	if cmd.Op != "request" {
		cancellable.Delete(cmd.ID)
	}
	if cmd.Op == "close" {
		for id, each := range cancellable.Range {
			if each.(canceller).client == cmd.Client {
				cancellable.Delete(id)
			}
		}
	}
}

func answer(ctx context.Context, cmd command) {
	defer forget(cmd)
	var what lacks
	switch result, err := perform(ctx, cmd); {
	case errors.As(err, &what):
		send(object{"id": cmd.ID, "unsupported": true, "lacks": what})
	case errors.Is(err, errUnsupported):
		send(object{"id": cmd.ID, "unsupported": true})
	case err != nil:
		reply := details(err)
		reply["id"], reply["error"] = cmd.ID, err.Error()
		send(reply)
	case result == nil:
		send(object{"id": cmd.ID, "result": object{}})
	default:
		send(object{"id": cmd.ID, "result": result})
	}
}

func main() {
	hello := object{"adapter": 1, "library": library, "runtime": runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == library {
				hello["version"] = module.Version
			}
		}
	}
	send(hello)
	for input := bufio.NewReader(os.Stdin); ; {
		line, err := input.ReadBytes('\n')
		if err != nil {
			return
		}
		var cmd command
		if json.Unmarshal(line, &cmd) == nil && cmd.Op != "" {
			// Only `cancel` ends this context: a connection may live on in that of `connect`.
			ctx, cancel := context.WithCancel(context.Background())
			cancellable.Store(cmd.ID, canceller{cmd.Client, cancel})
			go answer(ctx, cmd)
		}
	}
}
