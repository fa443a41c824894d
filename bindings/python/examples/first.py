import haul

pool = bytearray(4096)
with haul.Engine() as target, haul.Engine() as initiator:
    target.expose("pool", pool)
    address = target.listen("127.0.0.1:0")

    peer = initiator.connect(address)
    ticket = peer.lookup("pool")
    peer.write(ticket, b"hello, world", offset=64)
    print(pool[64:76].decode())
