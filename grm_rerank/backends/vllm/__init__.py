"""States from inside a vLLM engine, read with the weights that generate.

`backend` cuts the work into orders (`wire`). `offline` takes them to a `vllm.LLM`, and `remote` to the `route` in
`vllm serve`. In each of the engine's workers, `internals` watches the steps and `pooling` adds the states up.
"""
