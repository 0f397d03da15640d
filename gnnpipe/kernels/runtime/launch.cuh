// A launch has one thread an item, in whole blocks.
#pragma once

__device__ inline long long thread_item() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }
