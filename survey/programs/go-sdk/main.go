// A server on the Go SDK. Usage: server SETUP PORT
package main

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func hello(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "hello"}}}, nil, nil
}

func main() {
	setup, address := os.Args[1], "127.0.0.1:"+os.Args[2]
	server := mcp.NewServer(&mcp.Implementation{Name: "survey", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "hello", Description: "Say hello."}, hello)
	getServer := func(*http.Request) *mcp.Server { return server }

	var err error
	switch setup {
	case "stdio":
		err = server.Run(context.Background(), &mcp.StdioTransport{})
	case "sse":
		err = http.ListenAndServe(address, mcp.NewSSEHandler(getServer, nil))
	default:
		options := &mcp.StreamableHTTPOptions{Stateless: setup == "stateless"}
		err = http.ListenAndServe(address, mcp.NewStreamableHTTPHandler(getServer, options))
	}
	if err != nil {
		log.Fatal(err)
	}
}
