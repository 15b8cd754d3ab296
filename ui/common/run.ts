import { useMemo, useState } from 'react';

import { hasTaskList, isInProgress, isSavedJob } from '../records/facts';
import type { Cell, Task } from '../records/wire';
import { taskName } from '../records/wording';
import type { CellActions } from './actions';
import type { DetailSource } from './detail-source';
import { useNow } from './hooks';

export type TabName =
  'Numbers' | 'Tasks' | 'Timeline' | 'Time' | 'Logs' | 'Errors' | 'Stack' | 'Output';

/** A task, rank, trial or replica whose log, error or stack can be shown. */
export interface LogTarget {
  readonly id: string;
  readonly name: string;
  /** Its latest attempt, if that is known. */
  readonly attempt?: number;
}

export function taskLog(task: Task): LogTarget {
  return { id: task.id, name: taskName(task), attempt: task.attempt };
}

/** One run of a cell, or one program, together with what the user has opened of it. */
export interface Run {
  readonly cell: Cell;
  readonly actions: CellActions;
  readonly source: DetailSource;
  readonly clock: () => number;
  readonly now: number;
  /** The server can't be reached, so the record may be out of date. */
  readonly isStale: boolean;
  /** Whether the server can answer requests about it. */
  readonly isReachable: boolean;
  /** Whether its details come from the history, so that Ray no longer has them. */
  readonly isSaved: boolean;
  readonly isLive: boolean;
  /** Whether the notebook lacks some of what the cell has printed. */
  readonly lacksOutput: boolean;
  readonly canOpen: boolean;
  readonly isOpen: boolean;
  readonly tab: TabName;
  readonly log: LogTarget | null;
  /** The task whose own error is shown in place of all errors. */
  readonly failed: LogTarget | null;
  readonly stack: LogTarget | null;
  /** Grows each time that a control outside the tab list opens a tab, which then takes the focus. */
  readonly jumps: number;
  readonly toggle: () => void;
  readonly setTab: (tab: TabName) => void;
  readonly showTab: (tab: TabName) => void;
  readonly setLog: (log: LogTarget) => void;
  readonly showLog: (log: LogTarget) => void;
  readonly showErrors: (of?: LogTarget) => void;
  readonly showStack: (of: LogTarget) => void;
}

export interface RunOptions {
  cell: Cell;
  actions: CellActions;
  clock: () => number;
  isStale: boolean;
  isSaved?: boolean;
  lacksOutput?: boolean;
  isOpen: boolean;
  setIsOpen: (isOpen: boolean) => void;
}

export function useRun({ cell, actions, clock, isStale, setIsOpen, ...options }: RunOptions): Run {
  const { cluster_id, id } = cell;
  const firstTab = cell.state === 'failed' ? 'Errors' : cell.ranges.length ? 'Numbers' : 'Tasks';
  const [tab, setTab] = useState<TabName>(firstTab);
  const [log, setLog] = useState<LogTarget | null>(null);
  const [failed, setFailed] = useState<LogTarget | null>(null);
  const [stack, setStack] = useState<LogTarget | null>(null);
  const [jumps, setJumps] = useState(0);
  const source = useMemo(() => actions.detailSource(cluster_id, id), [actions, cluster_id, id]);
  const isSaved = options.isSaved ?? false;
  const isLive = isInProgress(cell) && !isStale && !isSaved;
  const now = useNow(clock, isLive);
  const isReachable = (isSaved || !cell.lost) && !isStale;
  const canOpen =
    cell.workloads.length > 0 ||
    cell.curves.length > 0 ||
    (isReachable && cell.printed_lines > 0) ||
    (isReachable && (hasTaskList(cell) || cell.state === 'failed' || isSavedJob(cell)));
  const isOpen = canOpen && options.isOpen;

  const jumpTo = (name: TabName) => {
    setTab(name);
    setJumps(jumps + 1);
    setIsOpen(true);
  };
  return {
    ...{ cell, actions, source, clock, now, isStale, isReachable, isLive, canOpen, isOpen },
    ...{ isSaved, tab, log, failed, stack, jumps, setTab, setLog },
    lacksOutput: options.lacksOutput ?? false,
    showTab: jumpTo,
    toggle: () => {
      setTab(firstTab);
      setFailed(null);
      setJumps(0);
      setIsOpen(!isOpen);
    },
    showLog: target => {
      setLog(target);
      jumpTo('Logs');
    },
    showErrors: target => {
      setFailed(target ?? null);
      jumpTo('Errors');
    },
    showStack: target => {
      setStack(target);
      jumpTo('Stack');
    }
  };
}
