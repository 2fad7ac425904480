"""A node for a LangGraph `StateGraph` over `messages`, which checks the model's calls before the tools run."""

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode


def guard(reranker, tools):
    def node(state):
        *earlier, reply = state["messages"]
        if verdict := reranker.check_call(earlier, reply, tools=tools):
            return {"messages": []}
        # Each call gets its tool message, or the next request would be refused.
        held = f"This step was not run.\n{verdict.feedback}"
        return {
            "messages": [
                ToolMessage(held, tool_call_id=each["id"], status="error")
                for each in reply.tool_calls + reply.invalid_tool_calls
            ]
        }

    return node


def guarded_graph(llm, tools, reranker):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [llm.bind_tools(tools).invoke(state["messages"])]})
    graph.add_node("guard", guard(reranker, tools))
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", lambda state: "guard" if state["messages"][-1].tool_calls else END)
    graph.add_conditional_edges(
        "guard", lambda state: "tools" if isinstance(state["messages"][-1], AIMessage) else "model"
    )
    graph.add_edge("tools", "model")
    return graph.compile()
