"""A second right answer to each exercise of lessons 15 and 16."""


def load_and_attend(blocks, buffers, compute, attend):
    arrived = []
    for i, block in enumerate(blocks):
        buffers[i].copy_from(block)
        arrived.append(buffers[i].stream.record())
    for i, event in enumerate(arrived):
        compute.wait(event)
        attend(buffers[i])


def save_block(buffer, block, compute, offload):
    for event in [compute.record(), buffer.ready, *block.loads.values()]:
        offload.wait(event)
    buffer.copy_to(block, offload)
    block.saved = offload.record()
    buffer.saved = offload.record()


def load_block(buffer, block):
    stream = buffer.stream
    for event in (block.saved, buffer.saved, buffer.used):
        stream.wait(event)
    buffer.copy_from(block)
    buffer.ready = stream.record()
    block.loads.update({stream: stream.record()})


def release_block(block):
    while block.loads:
        block.loads.popitem()[1].synchronize()
    block.saved.synchronize()


def stream_blocks(blocks, buffers, compute, attend, load_block):
    for i, block in enumerate(blocks):
        buffer = buffers[i % len(buffers)]
        load_block(buffer, block)
        compute.wait(buffer.ready)
        attend(buffer)
        buffer.used = compute.record()


def pass_time(blocks, buffers, copy_us, attend_us):
    hidden = min(copy_us, attend_us) if buffers > 1 else 0
    return blocks * (copy_us + attend_us) - (blocks - 1) * hidden


def split_at_blocks(history, count, block_size):
    if count == 0:
        return []
    first = min(count, block_size - history % block_size)
    rest = split_at_blocks(history + first, count - first, block_size)
    return [[history // block_size, history % block_size, first], *rest]


def run_layer(work, tail, main, compute):
    for event in (tail.ready, tail.saved, main.record()):
        compute.wait(event)
    work.write()
    work.save_if_full()
    work.attend_tail()
    tail.used = compute.record()
    work.attend_history()
    main.wait(compute.record())
