from grm_rerank.cli import main

main()
