"""The mutants of GGUFs. llama.cpp's converter writes the healthy files, and llama.cpp judges each fault."""
