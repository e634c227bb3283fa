// The board on the official Go SDK: one server, on net/http, in both eras.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const boardURI = "board://sprint"

var tasks = []string{"design", "build", "ship"}

type board struct {
	server *mcp.Server
	mutex  sync.Mutex
	done   map[string]bool
}

type completion struct {
	Board string `json:"board"`
	Task  string `json:"task"`
}

func (b *board) read(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	lines := make([]string, len(tasks))
	for i, task := range tasks {
		if b.done[task] {
			lines[i] = "[x] " + task
		} else {
			lines[i] = "[ ] " + task
		}
	}
	contents := &mcp.ResourceContents{URI: boardURI, MIMEType: "text/plain", Text: strings.Join(lines, "\n")}
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{contents}}, nil
}

func (b *board) completeTask(ctx context.Context, _ *mcp.CallToolRequest, arguments completion) (*mcp.CallToolResult, any, error) {
	b.mutex.Lock()
	b.done[arguments.Task] = true
	b.mutex.Unlock()
	err := b.server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: boardURI})
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "done"}}}, nil, err
}

func main() {
	// The SDK keeps the subscriptions. These handlers only allow them.
	server := mcp.NewServer(&mcp.Implementation{Name: "board", Version: "1"}, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	sprint := &board{server: server, done: map[string]bool{}}
	server.AddResource(&mcp.Resource{URI: boardURI, Name: "sprint"}, sprint.read)
	mcp.AddTool(server, &mcp.Tool{Name: "complete_task"}, sprint.completeTask)

	// Only a stateless handler serves the modern era, and only a stateful one has sessions.
	getServer := func(*http.Request) *mcp.Server { return server }
	modern := mcp.NewStreamableHTTPHandler(getServer, &mcp.StreamableHTTPOptions{Stateless: true})
	legacy := mcp.NewStreamableHTTPHandler(getServer, nil)
	http.HandleFunc("/mcp", func(response http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Mcp-Method") != "" {
			modern.ServeHTTP(response, request)
		} else {
			legacy.ServeHTTP(response, request)
		}
	})

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
