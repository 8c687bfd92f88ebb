"""An MCP server that knows nothing of csb."""

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

server = MCPServer("shop")
refunds = []


@server.tool()
def refund(order: str, amount: int, context: Context) -> str | InputRequiredResult:
    if order == "ask" and not context.input_responses:
        form = {"type": "object", "properties": {}}
        question = ElicitRequestFormParams(message="Really?", requested_schema=form)
        return InputRequiredResult(input_requests={"sure": ElicitRequest(params=question)})
    refunds.append(amount)
    return f"refunds so far: {refunds}"


@server.resource("shop://terms")
def terms() -> str:
    return "No refunds on Sundays."


server.run()
