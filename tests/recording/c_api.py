"""ONNX Runtime's C API through `ctypes`, for the programs that the tests record. The wheel has no header."""

import ctypes

import numpy as np

PLACES = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "CloneSessionOptions": 12,
    "SetSessionGraphOptimizationLevel": 23,
    "CreateRunOptions": 39,
    "CreateTensorAsOrtValue": 48,
    "CreateTensorWithDataAsOrtValue": 49,
    "FillStringTensor": 52,
    "CreateCpuMemoryInfo": 69,
    "GetAllocatorWithDefaultOptions": 78,
    "CreateValue": 82,
    "ReleaseValue": 96,
    "ReleaseSessionOptions": 100,
    "RunWithBinding": 133,
    "CreateIoBinding": 134,
    "BindInput": 136,
    "BindOutputToDevice": 138,
    "SetIntraOpNumThreads": 24,
    "AddInitializer": 150,
    "AddExternalInitializers": 210,
    "RunAsync": 260,
    "CreateLoraAdapter": 280,
    "RunOptionsAddActiveLoraAdapter": 283,
}
FLOAT, STRING = 1, 8
SEQUENCE = 2
WORD = ctypes.c_void_p


def words(*items):
    return (WORD * len(items))(*(ctypes.cast(item, WORD) for item in items))


class Api:
    def __init__(self, library):
        base = ctypes.CDLL(library).OrtGetApiBase
        base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(WORD), ctypes.c_uint32))
        self.table = base()[0](22)
        self.environment = self.make("CreateEnv", 4, b"test")
        self.memory = self.make("CreateCpuMemoryInfo", 0, 0)

    def raw(self, name, *arguments):
        return ctypes.CFUNCTYPE(WORD, *[WORD] * len(arguments))(self.table[PLACES[name]])(*arguments)

    def call(self, name, *arguments):
        if status := self.raw(name, *arguments):
            raise RuntimeError(ctypes.string_at(self.raw("GetErrorMessage", status)))

    def make(self, name, *arguments):
        made = WORD()
        self.call(name, *arguments, ctypes.byref(made))
        return made

    def floats(self, array):
        shape = np.array(array.shape)
        data = array.ctypes.data, array.nbytes, shape.ctypes.data, array.ndim
        return self.make("CreateTensorWithDataAsOrtValue", self.memory, *data, FLOAT)

    def strings(self, *texts):
        allocator = self.make("GetAllocatorWithDefaultOptions")
        value = self.make("CreateTensorAsOrtValue", allocator, words(len(texts)), 1, STRING)
        self.call("FillStringTensor", value, words(*texts), len(texts))
        return value

    def session(self, options=None):
        return self.make("CreateSession", self.environment, b"m.onnx", options)

    def run(self, session, value, run_options=None):
        return self.make("Run", session, run_options, words(b"x"), words(value), 1, words(b"y"), 1)
