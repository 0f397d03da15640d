"""Small kernels for testing the launcher."""

from gnnpipe.kernels.runtime.launch import inline, kernel, prange


@inline
def affine(x, scale, shift):
    return x * scale + shift


@kernel
def transform(n, source, scale, shift, stride, negate, target):
    for i in prange(n):
        value = affine(source[i * stride], scale, shift)
        target[i] = -value if negate else value


@kernel
def draw_tickets(n, counter, tickets):
    for i in range(n):
        tickets[i] = counter[0]
        counter[0] += 1


@kernel
def add_without_twin(n, source, target, total):
    for i in prange(n):
        target[i] += 1
        total[i] = source[i] + target[i]


@kernel
def count_visits(n, refused, visits):
    for i in prange(n):
        if i == refused:
            raise ValueError("this item is refused")
        visits[i] += 1
