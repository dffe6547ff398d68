"""The program that is recorded. Usage: feeder.py MODEL CALLS, where CALLS is a pickled list of each call's inputs."""

import pickle
import sys
from pathlib import Path

import onnxruntime as ort

if __name__ == "__main__":
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(sys.argv[1], options)
    for inputs in pickle.loads(Path(sys.argv[2]).read_bytes()):
        session.run(None, inputs)
