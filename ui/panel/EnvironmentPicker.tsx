import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { Environment } from '../records/wire';
import { fileName } from '../records/wording';
import { environmentView, type EnvironmentFacts } from './environment';

export interface EnvironmentPickerProps extends EnvironmentFacts {
  onPick: (environment: Environment) => void;
}

/** Says where the current notebook's work runs. A pick shows only once the kernel has changed. */
export function EnvironmentPicker(props: EnvironmentPickerProps): React.JSX.Element {
  const { options, value, canSwitch, description, problem } = environmentView(props);
  const id = React.useId();
  return (
    <>
      <label htmlFor={id}>Environment</label>
      <HTMLSelect
        id={id}
        value={value}
        disabled={!canSwitch}
        aria-describedby={`${id}description`}
        onChange={event => {
          const picked = props.environments.find(({ name }) => name === event.target.value);
          if (picked) {
            props.onPick(picked);
          }
        }}
      >
        {options.map(option => (
          <option key={option.value} value={option.value}>
            {option.label}
          </option>
        ))}
      </HTMLSelect>
      <div id={`${id}description`}>
        <p className="raylab-Quiet">{description}</p>
        {problem && <EnvironmentProblem environment={problem} />}
      </div>
    </>
  );
}

/** The body of the dialog that offers to switch a notebook's kernel. */
export function KernelSwitch(props: {
  path: string;
  hasKernel: boolean;
  environment: Environment;
}): React.JSX.Element {
  const { path, hasKernel, environment } = props;
  return (
    <div className="raylab-KernelSwitch">
      <p>
        <strong>{fileName(path)}</strong> gets a new <strong>{environment.display_name}</strong>{' '}
        kernel.{hasKernel && ' Its variables will be lost, and its unfinished tasks end.'}
      </p>
      {environment.reason && <EnvironmentProblem environment={environment} />}
    </div>
  );
}

/** The body of the dialog that says why a notebook keeps its kernel. */
export function KernelRefusal(props: {
  path: string;
  environment?: Environment;
}): React.JSX.Element {
  const { path, environment } = props;
  return (
    <div className="raylab-KernelSwitch">
      <p>
        <strong>{fileName(path)}</strong> is left as it is.{' '}
        {environment ? 'Repair that environment, or pick another.' : 'That kernel spec is gone.'}
      </p>
      {environment && <EnvironmentProblem environment={environment} />}
    </div>
  );
}

function EnvironmentProblem({ environment }: { environment: Environment }): React.JSX.Element {
  return (
    <div className="raylab-Callout raylab-mod-warn">
      <p>{environment.reason}</p>
      {environment.install && <pre className="raylab-Pre">{environment.install}</pre>}
    </div>
  );
}
