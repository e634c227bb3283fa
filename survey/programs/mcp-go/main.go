// A server on mcp-go. Usage: server SETUP PORT
package main

import (
	"context"
	"log"
	"os"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
)

func hello(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultText("hello"), nil
}

func main() {
	setup, address := os.Args[1], "127.0.0.1:"+os.Args[2]
	s := server.NewMCPServer("survey", "1.0.0", server.WithToolCapabilities(false))
	s.AddTool(mcp.NewTool("hello", mcp.WithDescription("Say hello.")), hello)

	var err error
	switch setup {
	case "stdio":
		err = server.ServeStdio(s)
	case "sse":
		err = server.NewSSEServer(s).Start(address)
	case "stateless":
		err = server.NewStreamableHTTPServer(s, server.WithStateLess(true)).Start(address)
	default:
		err = server.NewStreamableHTTPServer(s).Start(address)
	}
	if err != nil {
		log.Fatal(err)
	}
}
