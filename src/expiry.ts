import { isRunningOut, isTimeUp } from '../ui/records/facts';
import type { Cluster } from '../ui/records/wire';

/** The part of JupyterLab's `Notification` that is needed here. */
interface Notifier {
  warning(message: string, options: { autoClose: false }): string;
  dismiss(id: string): void;
}

/** Keeps one notification for each cluster whose time is nearly up, or is up. */
export class ExpiryNotices {
  constructor(private readonly _notifier: Notifier) {}

  /** A notification goes once it no longer holds, as after a stop or a longer time limit. */
  update(clusters: readonly Cluster[], now: number): void {
    const due = new Set(clusters.flatMap(cluster => message(cluster, now) ?? []));
    for (const [text, id] of this._shown) {
      if (!due.has(text)) {
        this._notifier.dismiss(id);
        this._shown.delete(text);
      }
    }
    for (const text of due) {
      if (!this._shown.has(text)) {
        this._shown.set(text, this._notifier.warning(text, { autoClose: false }));
      }
    }
  }

  /** The notifications' ids, by their messages. */
  private readonly _shown = new Map<string, string>();
}

/** A notification's text doesn't change, so it gives the time of day and not the time left. */
function message(cluster: Cluster, now: number): string | null {
  const { profile, expires_at } = cluster;
  if (isTimeUp(cluster)) {
    return `The time of ${profile} is up. To ask for its nodes again, run %ray_init.`;
  }
  if (expires_at === null || !isRunningOut(cluster, now)) {
    return null;
  }
  const time = new Date(expires_at * 1000).toLocaleTimeString([], { timeStyle: 'short' });
  return `A node of ${profile} reaches its time limit at ${time}, and its work then ends.`;
}
