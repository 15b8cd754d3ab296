import type { Frame, Sample } from '../records/wire';

export interface FlameNode {
  readonly frame: Frame;
  /** How many samples were in this line or in what it called. */
  count: number;
  readonly children: FlameNode[];
}

/** Merges stacks that begin alike. Each node's largest children come first. */
export function mergeStacks(samples: readonly Sample[]): FlameNode[] {
  const roots: FlameNode[] = [];
  for (const { frames, count } of samples) {
    let siblings = roots;
    for (const frame of frames) {
      let node = siblings.find(other => isSameLine(other.frame, frame));
      if (!node) {
        node = { frame, count: 0, children: [] };
        siblings.push(node);
      }
      node.count += count;
      siblings.sort((a, b) => b.count - a.count);
      siblings = node.children;
    }
  }
  return roots;
}

function isSameLine(a: Frame, b: Frame): boolean {
  return a.line === b.line && a.file === b.file && a.function === b.function;
}
