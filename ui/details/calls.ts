import type { Task } from '../records/wire';
import { taskCall } from '../records/wording';

const LONG_CALL = 40;

/**
 * Returns a call for each task, such as `fit(…, lr=0.1, …)`.
 *
 * A row has room for only the start of a long call. So the arguments and fields that are the same
 * in all of a function's calls are left out, provided that others differ.
 */
export function distinctCalls(tasks: readonly Task[]): string[] {
  const items = tasks.map(task => task.arguments?.split(', ') ?? []);
  return tasks.map((task, index) => {
    const siblings = items.filter((other, n) => other.length && tasks[n]!.name === task.name);
    const shown = items[index]!.map((item, position) =>
      siblings.every(other => other[position] === item) ? '…' : withoutBrackets(item)
    ).filter((item, position, all) => item !== '…' || all[position - 1] !== '…');
    const call = taskCall(task);
    const isShortened = call.length > LONG_CALL && shown.length > 1 && shown.includes('…');
    return isShortened ? `${task.name}(${shown.join(', ')})` : call;
  });
}

/** Drops the closing brackets of the containers that an item ends, whose start may be left out. */
function withoutBrackets(item: string): string {
  return /[([{]/.test(item) ? item : item.replace(/[)\]}]+$/, '');
}
