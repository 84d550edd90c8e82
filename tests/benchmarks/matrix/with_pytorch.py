"""Times in PyTorch the problems that `hrx bench` times, in the same way, and prints JSON.

Inputs have the ranges of the corpus's, because a GPU's clock speed depends on its data. Each
output is compared in full with one that is worked out in fp32, or for MiniLM on the CPU.

The argument is a folder, which gets the generated MiniLM for the example to run.
"""

import json
import statistics
import sys
import time

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize, scaled_dot_product_attention
from transformers import BertConfig, BertModel

ROUND_SECONDS, ROUNDS, WARM_UPS = 0.005, 21, 100


def uniform(bound, *shape):
    return torch.empty(shape, device="cuda", dtype=torch.float16).uniform_(-bound, bound)


def device_seconds(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def measure(name, operations, work, expected, tolerance):
    work()
    repeats = max(1, int(ROUND_SECONDS / device_seconds(work)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            output = work()
    for _ in range(WARM_UPS):
        device_seconds(graph.replay)
    seconds = statistics.median(device_seconds(graph.replay) for _ in range(ROUNDS)) / repeats
    torch.testing.assert_close(output.float(), expected, rtol=2**-10, atol=tolerance)
    return {"name": name, "seconds": seconds, "tflops": operations / seconds / 1e12}


def gemm(n):
    a, bt = uniform(1, n, n), uniform(1, n, n)
    expected = a.float() @ bt.float().T
    yield measure(f"cuBLAS/m={n},n={n},k={n}", 2 * n**3, lambda: a @ bt.T, expected, 0.002)


def attention(tokens, causal, heads=32, kv_heads=8, dim=128):
    q, k, v = (
        uniform(bound, 1, tokens, count, dim).transpose(1, 2)
        for bound, count in [(2, heads), (2, kv_heads), (1, kv_heads)]
    )

    def attend(*operands):
        return scaled_dot_product_attention(*operands, is_causal=bool(causal), enable_gqa=True)

    with sdpa_kernel(SDPBackend.MATH):
        groups = zip(*(each.float().chunk(kv_heads, dim=1) for each in (q, k, v)))
        expected = torch.cat([attend(*group) for group in groups], dim=1)
    shape = f"tokens={tokens},heads={heads},kv_heads={kv_heads},dim={dim},causal={causal}"
    operations = (2 if causal else 4) * tokens**2 * heads * dim
    backends = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for name, backend in backends.items():
        with sdpa_kernel(backend):
            result = measure(f"{name}/{shape}", operations, lambda: attend(q, k, v), expected, 0.001)
        yield result


@torch.inference_mode()
def minilm(folder):
    """From 32 ids on the host to a vector on the host, eagerly and with generated weights."""
    sizes = {"hidden_size": 384, "intermediate_size": 1536}
    config = BertConfig(num_hidden_layers=6, num_attention_heads=12, **sizes)
    model = BertModel(config, add_pooling_layer=False).eval()
    save_file(model.state_dict(), f"{folder}/model.safetensors")
    # Each word is a number, which is its own id.
    words = Tokenizer(models.WordLevel({str(id): id for id in range(config.vocab_size)}, unk_token="0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(f"{folder}/tokenizer.json")
    ids = torch.arange(1, 33)[None]

    def embed():
        return normalize(model(ids.to(model.device)).last_hidden_state.mean(dim=1)).cpu()

    expected, times = embed(), []
    model.cuda()
    for _ in range(500):
        start = time.perf_counter()
        vector = embed()
        times.append(time.perf_counter() - start)
    torch.testing.assert_close(vector, expected, rtol=0, atol=1e-5)
    return {"seconds": statistics.median(times), "embedding": expected[0].tolist()}


cases = list(gemm(4096))
for length in (2048, 8192):
    cases += [*attention(length, 0), *attention(length, 1)]
print(json.dumps({"pytorch": torch.__version__, "cases": cases, "minilm": minilm(sys.argv[1])}))
