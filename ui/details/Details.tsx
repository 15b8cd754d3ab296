import * as React from 'react';

import { number } from '../format';
import { Errors } from './Errors';
import { Logs } from './Logs';
import type { TabProps } from './source';
import { Tasks } from './Tasks';
import { Timeline } from './Timeline';

const TABS = { Tasks, Timeline, Logs, Errors };
const TAB_NAMES = Object.keys(TABS) as (keyof typeof TABS)[];

export function Details(props: Omit<TabProps, 'logTaskId' | 'onShowLog'>): React.JSX.Element {
  const { failed } = props.cell.counts;
  const [current, setCurrent] = React.useState<keyof typeof TABS>(failed ? 'Errors' : 'Tasks');
  const [logTaskId, setLogTaskId] = React.useState<string | null>(null);
  const id = React.useId();
  const Tab = TABS[current];

  const onKeyDown = (event: React.KeyboardEvent) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) {
      const index = (TAB_NAMES.indexOf(current) + step + TAB_NAMES.length) % TAB_NAMES.length;
      setCurrent(TAB_NAMES[index]!);
      (event.currentTarget.children[index] as HTMLElement).focus();
    }
  };
  return (
    <div className="raylab-Details">
      <div className="raylab-Tabs" role="tablist" aria-label="Details" onKeyDown={onKeyDown}>
        {TAB_NAMES.map(name => (
          <button
            key={name}
            id={`${id}${name}`}
            type="button"
            role="tab"
            aria-selected={name === current}
            tabIndex={name === current ? 0 : -1}
            onClick={() => setCurrent(name)}
          >
            {name}
            {name === 'Errors' && failed > 0 && ` (${number(failed)})`}
          </button>
        ))}
      </div>
      <div className="raylab-TabPanel" role="tabpanel" aria-labelledby={`${id}${current}`}>
        <Tab
          {...props}
          logTaskId={logTaskId}
          onShowLog={taskId => {
            setLogTaskId(taskId);
            setCurrent('Logs');
          }}
        />
      </div>
    </div>
  );
}
