import * as React from 'react';

import type { Run, TabName } from '../common/run';
import { Numbers } from '../numbers/Numbers';
import { failureCount, hasLibraryLogs, hasTaskList, isSavedJob } from '../records/facts';
import { number } from '../records/format';
import { Errors } from './Errors';
import { Logs } from './Logs';
import { Output } from './Output';
import { Stack } from './Stack';
import { Tasks } from './Tasks';
import { Time } from './Time';
import { Timeline } from './Timeline';

const TABS = { Numbers, Tasks, Timeline, Time, Logs, Errors, Stack, Output };

/** A library's own tasks are not listed, so its workload has only the tabs that have content. */
function tabNames({ cell, log, stack, lacksOutput, isSaved }: Run): TabName[] {
  const hasTasks = hasTaskList(cell);
  const isJob = isSavedJob(cell);
  const isShown: Record<TabName, unknown> = {
    Numbers: hasTasks && cell.ranges.length,
    Tasks: hasTasks,
    Time: cell.time_by_line.length,
    Timeline: hasTasks,
    Logs: hasTasks || isJob || log || hasLibraryLogs(cell),
    Errors: hasTasks || (cell.state === 'failed' && !isJob),
    Stack: stack,
    Output: lacksOutput || (isSaved && cell.printed_lines)
  };
  return (Object.keys(TABS) as TabName[]).filter(name => isShown[name]);
}

export function Details({ run }: { run: Run }): React.JSX.Element | null {
  const names = tabNames(run);
  // Time can appear late, and must not displace the tab that is open by default.
  const current = names.includes(run.tab)
    ? run.tab
    : (names.find(name => name !== 'Time') ?? names[0]);
  const failures = failureCount(run.cell);
  const id = React.useId();
  const selectedTab = React.useRef<HTMLButtonElement>(null);
  React.useEffect(() => {
    if (run.jumps > 0) {
      selectedTab.current?.focus();
    }
  }, [run.jumps]);
  if (!current) {
    return null;
  }
  const Tab = TABS[current];

  const onKeyDown = (event: React.KeyboardEvent) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) {
      const index = (names.indexOf(current) + step + names.length) % names.length;
      run.setTab(names[index]!);
      (event.currentTarget.children[index] as HTMLElement).focus();
    }
  };
  return (
    <div className="raylab-Details">
      <div className="raylab-Tabs" role="tablist" aria-label="Details" onKeyDown={onKeyDown}>
        {names.map(name => (
          <button
            key={name}
            ref={name === current ? selectedTab : null}
            id={`${id}${name}`}
            type="button"
            role="tab"
            aria-selected={name === current}
            tabIndex={name === current ? 0 : -1}
            onClick={() => run.setTab(name)}
          >
            {name}
            {name === 'Errors' && failures > 0 && ` (${number(failures)})`}
          </button>
        ))}
      </div>
      <div className="raylab-TabPanel" role="tabpanel" aria-labelledby={`${id}${current}`}>
        <Tab run={run} />
      </div>
    </div>
  );
}
