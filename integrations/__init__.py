"""Adapters for LangChain, LlamaIndex, Haystack and Ray Data. Each needs the extra of its name."""
