"""REPOSITORY FILE FOLDER: downloads one file of a public model."""

import sys

import huggingface_hub

repository, file, folder = sys.argv[1:]
huggingface_hub.hf_hub_download(repository, file, local_dir=folder)
