import * as React from 'react';

import { plural } from '../format';
import { useLoad } from '../hooks';
import { LinkButton } from '../parts';
import { Loading } from './Loading';
import type { TabProps } from './source';

export function Errors({ source, isLive, onShowLog }: TabProps): React.JSX.Element {
  return (
    <Loading of={useLoad(source.errors, isLive)}>
      {groups =>
        groups.length ? (
          groups.map(group => (
            <div key={group.task_id} className="raylab-Callout raylab-mod-error">
              <p>
                <strong>{group.cause}</strong>
              </p>
              <p className="raylab-Quiet">
                {plural(group.count, 'task')} of {group.function} ·{' '}
                <LinkButton onClick={() => onShowLog(group.task_id)}>Log of the first</LinkButton>
              </p>
              {group.hint && <p>Hint: {group.hint}</p>}
              {group.traceback && (
                <details open={groups.length === 1}>
                  <summary>Traceback</summary>
                  <pre className="raylab-Pre" tabIndex={0}>
                    {group.traceback}
                  </pre>
                </details>
              )}
            </div>
          ))
        ) : (
          <p className="raylab-Quiet">No task has failed.</p>
        )
      }
    </Loading>
  );
}
