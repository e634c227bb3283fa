from mcp_sub_server.cli.main import main

main()
