"""Compares attnc with eager attention on every model type of the installed transformers.

Runs in float32 on the CPU, and fails if a result is wrong or if only attnc fails.
"""

import argparse
import collections
import copy
import inspect
import logging
import re
import sys
import time
import warnings
from unittest import mock

import shrink
import torch
import uses
from transformers import CONFIG_MAPPING, PreTrainedModel

import attnc
import attnc.transformers

TOLERANCE = 1e-3
# These speech encoders handle only boolean masks, so their eager attention is wrong. SDPA, their
# default, stands in for it.
NEED_SDPA = {"nemotron_asr_streaming_encoder", "seamless_m4t_v2"}
RIGHT, PARTS_RIGHT = "right", "right in its parts"
REFUSED, UNUSED = "refused", "nothing for attnc to do"
NOT_SHRUNK, NO_MODEL, WRONG = "could not be shrunk", "no model of its own", "WRONG"


def brief(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def attempt(use, model):
    torch.manual_seed(0)
    try:
        return use(model)
    except Exception as error:
        return error


def difference(got, want):
    """None if `got` is as good as `want`."""
    if errors := [result for result in (got, want) if isinstance(result, Exception)]:
        return brief(errors[0])
    if [tensor.shape for tensor in got] != [tensor.shape for tensor in want]:
        return "other shapes"
    for ours, theirs in zip(got, want, strict=True):
        # Logits that a model rules out are hugely negative.
        matters = theirs.abs() < 1e30
        if matters.any():
            error = (ours - theirs)[matters].abs().max() / (theirs[matters].abs().max() + 1e-30)
            if not error <= TOLERANCE:
                return f"relative error {error:.2g}"
    return None


def compare(ours, eager, inputs):
    """Yields the name of each use that eager attention allows, and what attnc got wrong in it."""
    for name, use in uses.uses(eager, inputs).items():
        if use is uses.generate_batch:
            yield from compare_batches(ours, eager)
        elif not isinstance(want := attempt(use, eager), Exception):
            yield name, difference(attempt(use, ours), want)


def compare_batches(ours, eager):
    """Eager attention's own `generate_batch` leaves out softcaps, so it is asked second."""
    got = attempt(uses.generate_batch, ours)
    if isinstance(got, attnc.ArgumentError):
        yield "generate_batch refused", None
        return
    want = got if isinstance(got, Exception) else attempt(uses.generate_one_by_one, eager)
    if isinstance(want, Exception) or difference(got, want):
        # A failure leaves the model with another implementation.
        want = attempt(uses.generate_batch, copy.deepcopy(eager))
    if not (isinstance(got, Exception) and isinstance(want, Exception)):
        yield "generate_batch", difference(got, want)


def compare_with_parts(ours, eager, inputs):
    """Also runs the parts that the inputs do not reach, such as a tower for images or sound."""
    parts = {
        name: part
        for name, part in eager.named_modules()
        if isinstance(part, PreTrainedModel) and part.config is not eager.config
    }
    reached = set()
    for part in parts.values():
        part.register_forward_hook(lambda part, *_: reached.add(part))
    if inputs:
        yield from compare(ours, eager, inputs)
    for name, part in parts.items():
        if part not in reached and isinstance(found := attempt(uses.inputs_for, part), dict):
            for use, fault in compare(ours.get_submodule(name), part, found):
                yield f"{name}: {use}", fault


def load(cls, config):
    """The model under attnc, or the reason for which it is refused."""
    try:
        return shrink.build(cls, config, "attnc")
    except attnc.ArgumentError as error:
        return str(error).split(". Use")[0]


def ignores_the_implementation(model):
    """Whether no file of its layers asks which attention is in use, or asks for a mask."""
    layers = {c for module in model.modules() for c in type(module).__mro__}
    files = {sys.modules[c.__module__] for c in layers if ".models." in c.__module__}
    return not any(
        re.search("_attn_implementation|masking_utils", inspect.getsource(f)) for f in files
    )


def check(config_class):
    """The verdict on a model type, and its details."""
    if not (cls := shrink.model_class(config_class)):
        return NO_MODEL, ""
    errors, eager, inputs = [], None, {}
    for make_config in shrink.configs(config_class):
        try:
            config = make_config()
            with torch.device("meta"):
                outline = load(cls, config)
            if isinstance(outline, str):
                return REFUSED, outline
            if ignores_the_implementation(outline):
                return UNUSED, ""
            model = shrink.eager_model(cls, config, outline.num_parameters())
            for part in model.modules():
                if isinstance(part, PreTrainedModel) and part.config.model_type in NEED_SDPA:
                    part.set_attn_implementation("sdpa")
            # Without inputs for any of them, the parts of the smallest are tried.
            eager = eager or model
            inputs, eager = uses.inputs_for(model), model
            break
        except Exception as error:
            errors.append(brief(error))

    faults = {}
    with mock.patch("attnc._adapters.adapt.attention", wraps=attnc.attention) as kernel:
        if eager:
            ours = shrink.build(cls, eager.config, "attnc")
            ours.load_state_dict(eager.state_dict())
            faults = dict(compare_with_parts(ours, eager, inputs))
    if any(faults.values()):
        return WRONG, "; ".join(f"{use}: {fault}" for use, fault in faults.items() if fault)
    if not inputs and not kernel.called:
        return NOT_SHRUNK, " | ".join(dict.fromkeys(errors[:2]))
    verdict = UNUSED if not kernel.called else RIGHT if inputs else PARTS_RIGHT
    return verdict, f"{'+'.join(inputs)}: {', '.join(faults)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="model types, such as llama; by default, all")
    types = parser.parse_args().types or sorted(CONFIG_MAPPING.keys())
    warnings.simplefilter("ignore")
    logging.disable()
    attnc.transformers.register()
    torch.set_grad_enabled(False)

    by_verdict = collections.defaultdict(list)
    for name in types:
        start = time.process_time()
        result = attempt(check, CONFIG_MAPPING[name])
        verdict, details = (WRONG, brief(result)) if isinstance(result, Exception) else result
        print(f"{name} ({time.process_time() - start:.1f} s): {verdict}: {details}", flush=True)
        by_verdict[verdict].append(name)
    for verdict, names in by_verdict.items():
        print(f"\n{len(names)} {verdict}: {' '.join(names)}")
    return WRONG in by_verdict


if __name__ == "__main__":
    sys.exit(main())
