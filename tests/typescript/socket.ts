import { vi } from 'vitest';

import { RayModel } from '../../src/model';
import type { Update } from '../../ui/records/wire';

export class FakeSocket {
  onmessage?: (event: { data: string }) => void;
  onclose?: () => void;

  deliver(update: Partial<Update>): void {
    const blank = { type: 'change', now: 0, clusters: null, selection: null, nodes: null };
    const lists = { cells: [], removed: [], changed_nodes: [], node_ids: null };
    this.onmessage?.({ data: JSON.stringify({ ...blank, ...lists, ...update }) });
  }

  close(): void {
    this.onclose?.();
  }
}

/** Returns a model whose first socket is open, and the list of all the sockets that it opens. */
export async function connect() {
  const sockets: FakeSocket[] = [];
  const model = new RayModel(() => {
    const socket = new FakeSocket();
    sockets.push(socket);
    return socket as unknown as WebSocket;
  });
  await vi.waitUntil(() => sockets.length > 0, { interval: 1 });
  return { model, sockets };
}
