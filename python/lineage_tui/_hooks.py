"""Wrapping ONNX Runtime's Python classes, so that each session and call is recorded. No failure of ours is raised."""

from __future__ import annotations

import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ._frames import raise_if_the_program_s, site
from ._options import NOTED_METHODS, Options, read_back, setup_of, shown_of
from ._recorder import Call, Recorder, Session
from ._values import Held, Pointer, describe, describe_buffer

Method = Callable[..., Any]
T = TypeVar("T")


@dataclass
class _Known:
    session: Session
    input_types: dict[str, str]
    output_types: dict[str, str]


@dataclass
class _Begun:
    call: Call
    wanted: list[str]
    output_types: dict[str, str]


@dataclass
class _Bound:
    # On the CPU a call reads the buffers as they then are. Another provider takes its copy when they are bound.
    copies_inputs: bool
    inputs: dict[str, Any] = field(default_factory=dict)
    # In the order of their first binding, as ONNX Runtime gives them back.
    outputs: dict[str, None] = field(default_factory=dict)


def _text_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _name(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _rereadable(names: T) -> T | list[Any]:
    """We and ONNX Runtime both read it, and a generator can be read only once."""
    return list(names) if isinstance(names, Iterator) else names


class Hooks:
    def __init__(self, recorder: Recorder, config_keys: list[str]) -> None:
        """`config_keys` are asked of options that are older than the recording."""
        self._recorder = recorder
        self._config_keys = config_keys
        self._originals: list[tuple[type, str, Method]] = []
        self._options: WeakKeyDictionary[Any, Options] = WeakKeyDictionary()
        # None for a session that `--only` leaves out.
        self._known: WeakKeyDictionary[Any, _Known | None] = WeakKeyDictionary()
        self._bindings: WeakKeyDictionary[Any, _Bound] = WeakKeyDictionary()
        self._adapter_keys: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._active_adapters: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()

    def install(self, runtime: Any) -> None:
        """`runtime` is the module that defines the classes."""
        native = runtime.C
        self._options_class = native.SessionOptions
        self._default_options = native.get_default_session_options
        self._after(native.SessionOptions, "__init__", lambda options: self._options.setdefault(options, Options()))
        for name in NOTED_METHODS:
            self._after(native.SessionOptions, name, functools.partial(self._note_option, name))
        # `set_providers` and the fallback to the CPU come this way too.
        self._wrap(runtime.InferenceSession, "_create_inference_session", self._create)
        self._after(getattr(native, "LoraAdapter", object), "Load", self._load_adapter)
        self._after(native.RunOptions, "add_active_adapter", self._activate_adapter)

        self._wrap(runtime.Session, "run", self._run)
        self._wrap(runtime.Session, "run_with_ort_values", self._run_with_ort_values)
        self._wrap(runtime.Session, "run_async", self._run_async)
        self._wrap(runtime.Session, "run_with_iobinding", self._run_with_iobinding)
        self._wrap(runtime.Session, "run_with_ortvaluevector", self._run_with_vectors)

        self._after(runtime.IOBinding, "__init__", self._make_binding)
        self._after(runtime.IOBinding, "bind_cpu_input", self._bind_array)
        self._after(runtime.IOBinding, "bind_ortvalue_input", self._bind_value)
        self._after(runtime.IOBinding, "bind_input", self._bind_pointer)
        self._after(runtime.IOBinding, "bind_output", self._bind_output)
        self._after(runtime.IOBinding, "bind_ortvalue_output", self._bind_output)
        self._after(runtime.IOBinding, "clear_binding_inputs", lambda binding: self._bound(binding).inputs.clear())
        self._after(runtime.IOBinding, "clear_binding_outputs", lambda binding: self._bound(binding).outputs.clear())

    def uninstall(self) -> None:
        self._recorder.is_open = False
        while self._originals:
            setattr(*self._originals.pop())

    def _wrap(self, owner: type, name: str, around: Method) -> None:
        """`around` is given the original method first."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs) if self._recorder.is_open else original(*args, **kwargs)

        # Not `original`, which for a native method has lost what binds it to an instance.
        self._originals.append((owner, name, vars(owner).get(name, original)))
        setattr(owner, name, method)

    def _after(self, owner: type, name: str, note: Method) -> None:
        def around(original: Method, /, *args: Any, **kwargs: Any) -> Any:
            args = tuple(map(_rereadable, args))
            result = original(*args, **kwargs)
            self._safely(note, *args, **kwargs)
            return result

        self._wrap(owner, name, around)

    def _safely(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T | None:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            raise_if_the_program_s(error)
            self._recorder.stop(_text_of(error))
            return None

    # Sessions

    def _notes_on(self, options: Any) -> Options:
        if options not in self._options:
            self._options[options] = read_back(options, self._config_keys)
        return self._options[options]

    def _note_option(self, method: str, options: Any, *args: Any, **kwargs: Any) -> None:
        getattr(self._notes_on(options), method)(*args, *kwargs.values())

    def _create(
        self, original: Method, session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None
    ) -> Any:
        disabled = _rereadable(disabled_optimizers)
        arguments = providers, provider_options, *([] if disabled is None else [disabled])
        options = session._sess_options
        if options and not isinstance(options, self._options_class):
            # ONNX Runtime refuses it in its own words.
            return original(session, *arguments)
        notes = self._safely(self._notes_on, options) if options else Options()
        begun = self._safely(self._begin_session, session, notes, disabled)
        try:
            result = original(session, *arguments)
        except BaseException as error:
            if begun:
                self._recorder.end_session(begun, {"error": _text_of(error)})
            raise
        self._safely(self._end_session, session, begun, notes)
        return result

    def _begin_session(self, session: Any, notes: Options, disabled_optimizers: Any) -> Session | None:
        held: Held = []
        source: object = "unknown"
        if session._model_path:
            source = {"path": os.fsdecode(session._model_path)}
        elif session._model_bytes is not None:
            source = {"bytes": describe_buffer(session._model_bytes, len(session._model_bytes), held)}
        setup = setup_of(session._sess_options or self._default_options(), notes, disabled_optimizers)
        initializers = [(name, is_external, describe(value, held)) for name, is_external, value in notes.initializers]
        files = {location: describe_buffer(*given, held) for location, given in notes.files.items()}
        return self._recorder.begin_session(source, site(), setup, initializers, files)

    def _end_session(self, session: Any, begun: Session | None, notes: Options) -> None:
        # The program may make another session with this one's copy of the options.
        self._options.setdefault(session.get_session_options(), notes.copy())
        self._known[session] = None
        if begun:
            shown = {**shown_of(session), "runtime": getattr(sys.modules.get("onnxruntime"), "__version__", "")}
            self._recorder.end_session(begun, {"providers": session.get_providers(), "options": shown})
            inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
            input_types = {port.name: port.type for port in inputs}
            self._known[session] = _Known(begun, input_types, {port.name: port.type for port in session.get_outputs()})

    def _know(self, session: Any) -> _Known | None:
        """One that is older than the recording is recorded at its first call."""
        if session not in self._known:
            notes = self._notes_on(session.get_session_options())
            self._end_session(session, self._begin_session(session, notes, None), notes)
        return self._known[session]

    # Adapters

    def _load_adapter(self, adapter: Any, path: Any) -> None:
        self._adapter_keys[adapter] = self._recorder.keep_adapter(os.fsdecode(path))

    def _activate_adapter(self, run_options: Any, adapter: Any) -> None:
        # One that is older than the recording has no key, and so its calls are not replayed without it.
        self._active_adapters.setdefault(run_options, []).append(self._adapter_keys.get(adapter, ""))

    # Calls

    def _begin(self, session: Any, wanted: Any, feed: Any, run_options: Any = None) -> _Begun | None:
        """`run_options` are left out for the kinds of call in which ONNX Runtime ignores adapters."""
        known = self._known.get(session) or self._know(session)
        # What is no mapping, or no list of names, is refused by ONNX Runtime in its own words.
        if known is None or not hasattr(feed, "items") or not hasattr(wanted or (), "__iter__"):
            return None
        names = [_name(name) for name in wanted or known.output_types]
        held: Held = []
        types = known.input_types
        inputs = [(_name(name), describe(value, held, types.get(name, ""))) for name, value in feed.items()]
        adapters = self._active_adapters.get(run_options, []) if self._active_adapters and run_options else []
        call = self._recorder.begin_call(known.session, site(), inputs, held, names, adapters)
        return _Begun(call, names, known.output_types) if call else None

    def _call(self, begun: _Begun | None, method: Method, *args: Any) -> Any:
        try:
            return method(*args)
        except BaseException as error:
            if begun:
                self._recorder.end_call(begun.call, [], _text_of(error))
            raise

    def _end(self, begun: _Begun | None, results: Any) -> None:
        if begun:
            held: Held = []
            types = begun.output_types
            outputs = [(name, describe(value, held, types.get(name, ""))) for name, value in zip(begun.wanted, results)]
            self._recorder.end_call(begun.call, outputs)

    def _run(self, original: Method, session: Any, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        output_names = _rereadable(output_names)
        begun = self._safely(self._begin, session, output_names, input_feed, run_options)
        results = self._call(begun, original, session, output_names, input_feed, run_options)
        self._safely(self._end, begun, results)
        return results

    def _run_with_ort_values(
        self, original: Method, session: Any, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        return self._run(original, session, output_names, input_dict_ort_values, run_options)

    def _run_with_vectors(
        self,
        original: Method,
        session: Any,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> Any:
        feed_names, fetch_names = _rereadable(feed_names), _rereadable(fetch_names)
        begun = self._safely(lambda: self._begin(session, fetch_names, dict(zip(feed_names, feeds))))
        arguments = session, run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
        result = self._call(begun, original, *arguments)
        self._safely(self._end, begun, fetches)
        return result

    def _run_async(
        self,
        original: Method,
        session: Any,
        output_names: Any,
        input_feed: Any,
        callback: Method,
        user_data: Any,
        run_options: Any = None,
    ) -> Any:
        output_names = _rereadable(output_names)
        begun = self._safely(self._begin, session, output_names, input_feed)

        def done(results: Any, data: Any, error: str) -> Any:
            if begun and error:
                self._recorder.end_call(begun.call, [], error)
            else:
                self._safely(self._end, begun, results)
            return callback(results, data, error)

        return self._call(begun, original, session, output_names, input_feed, done, user_data, run_options)

    # Bindings

    def _run_with_iobinding(self, original: Method, session: Any, iobinding: Any, run_options: Any = None) -> Any:
        begun = self._safely(self._begin_bound, session, iobinding)
        result = self._call(begun, original, session, iobinding, run_options)
        if begun:
            self._safely(lambda: self._end(begun, iobinding.get_outputs()))
        return result

    def _begin_bound(self, session: Any, binding: Any) -> _Begun | None:
        if binding not in self._bindings:
            raise LookupError("an IO binding was filled before the recording began")
        bound = self._bindings[binding]
        return self._begin(session, bound.outputs, bound.inputs)

    def _make_binding(self, binding: Any, session: Any) -> None:
        self._bindings[binding] = _Bound(copies_inputs=session.get_providers() != ["CPUExecutionProvider"])

    def _bound(self, binding: Any) -> _Bound:
        return self._bindings.setdefault(binding, _Bound(copies_inputs=False))

    def _bind_array(self, binding: Any, name: str, arr_on_cpu: Any) -> None:
        bound = self._bound(binding)
        # ONNX Runtime copies an array with gaps, or a list, as it is bound.
        is_shared = isinstance(arr_on_cpu, np.ndarray) and arr_on_cpu.flags.c_contiguous and not bound.copies_inputs
        bound.inputs[name] = arr_on_cpu.view() if is_shared else copy.deepcopy(arr_on_cpu)

    def _bind_value(self, binding: Any, name: str, ortvalue: Any) -> None:
        self._bound(binding).inputs[name] = ortvalue

    def _bind_pointer(
        self, binding: Any, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        pointer = Pointer(device_type, element_type, [int(extent) for extent in shape], int(buffer_ptr))
        self._bound(binding).inputs[name] = pointer

    def _bind_output(self, binding: Any, name: str, *_: Any, **__: Any) -> None:
        self._bound(binding).outputs[name] = None
