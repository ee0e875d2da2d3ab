"""Paged attention in plain PyTorch, and workers that use it. Nothing here waits for a device, so it can be captured."""

import os
from pathlib import Path

import torch
from vllm.v1.attention import backend
from vllm.v1.worker import cpu_worker, gpu_worker
from vllm.v1.worker.block_table import BlockTable


def requests_of(starts, count):
    """For each of so many tokens, its request. Padding gets the last."""
    tokens = torch.arange(count, device=starts.device)
    return (tokens[:, None] >= starts[None, 1:-1]).sum(1)


def compute_slot_mapping(table, num_reqs, starts, positions):
    blocks = table.block_table.gpu[requests_of(starts[: num_reqs + 1], len(positions)), positions // table.block_size]
    table.slot_mapping.gpu.fill_(-1)
    table.slot_mapping.gpu[: len(positions)] = blocks * table.block_size + positions % table.block_size


class Builder(backend.AttentionMetadataBuilder):
    _cudagraph_support = backend.AttentionCGSupport.ALWAYS

    def __init__(self, *args):
        super().__init__(*args)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class Attention(backend.AttentionImpl):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, *args, **kwargs):
        self.scale, self.group = scale, num_heads // num_kv_heads

    def forward(self, layer, query, key, value, cache, batch, output, **kwargs):
        # vLLM's own CPU back end leaves the output of a dummy run unwritten. New memory may hold NaN, as it does here.
        if batch is None:
            output.view(torch.int32).fill_(-1)
            return output
        count, starts = batch.num_actual_tokens, batch.query_start_loc
        # Padding has the slot -1. It goes to block 0, which vLLM gives to no request.
        slots = batch.slot_mapping[:count].clamp(min=0)
        cache.flatten(1, 2)[:, slots] = torch.stack([key[:count], value[:count]])
        requests = requests_of(starts, count)
        keys, values = cache[:, batch.block_table_tensor[requests].clamp(min=0)].flatten(2, 3)
        last = batch.seq_lens[requests] - starts[requests + 1] + torch.arange(count, device=query.device)
        unseen = (torch.arange(keys.shape[1], device=query.device) > last.clamp(min=0)[:, None])[:, :, None]
        keys, values = (each.repeat_interleave(self.group, 2) for each in (keys, values))
        scores = ((keys * query[:count, None]).sum(3) * self.scale).masked_fill(unseen, -torch.inf)
        output[:count] = (scores.softmax(1)[..., None] * values.masked_fill(unseen[..., None], 0)).sum(1)
        return output


class Backend(backend.AttentionBackend):
    accept_output_buffer = True
    supported_dtypes = (torch.float32,)

    @staticmethod
    def get_name():
        return "CUSTOM"

    @staticmethod
    def get_impl_cls():
        return Attention

    @staticmethod
    def get_builder_cls():
        return Builder

    @staticmethod
    def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, cache_dtype_str="auto"):
        return 2, num_blocks, block_size, num_kv_heads, head_size


class Plain:
    def init_device(self):
        BlockTable.compute_slot_mapping = compute_slot_mapping
        # A TCP store would listen on every interface.
        self.distributed_init_method = Path(f"store-{os.getppid()}").resolve().as_uri()
        super().init_device()


class CpuWorker(Plain, cpu_worker.CPUWorker):
    pass


class CudaWorker(Plain, gpu_worker.Worker):
    pass
